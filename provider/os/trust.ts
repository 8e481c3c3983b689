// `install.trustedCAs`, in the machine's own store.
import { certificatesIn } from "../config/values/credentials";
import { keeping } from "../runtime/kept-settings";
import { managed } from "../runtime/managed";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { lines, type Script, sh } from "../scripts/script";
import { restartIfRunning } from "../scripts/systemd";
import { TRUSTED_FILE } from "../stored/paths";

/** Debian wants a file for each. Where its tool is missing, installing that picks them up. containerd reads the store once. */
const store = (certificates: string[]): Script =>
  lines([
    sh`dir=/etc/pki/ca-trust/source/anchors; tool=update-ca-trust
    [ -d $dir ] || { dir=/usr/local/share/ca-certificates; tool='update-ca-certificates --fresh'; }
    mkdir -p $dir; rm -f $dir/pulumi-kubeadm-*.crt`,
    ...certificates.map((pem, index) => sh`printf '%s\n' ${pem} >$dir/pulumi-kubeadm-${index}.crt`),
    sh`! command -v \${tool% *} >/dev/null || $tool >/dev/null`,
    restartIfRunning("containerd"),
  ]);

export const removeTrust = sh`if [ -e ${TRUSTED_FILE} ]; then ${store([])}; rm ${TRUSTED_FILE}; fi`;

export const trustAuthorities = (remote: Remote, trustedCAs: string[] | undefined): Step =>
  keeping(remote, { trustedCAs }, (kept) => trustOnly(remote, trustedCAs ?? kept.trustedCAs));

function trustOnly(remote: Remote, trustedCAs: string[] = []): Step {
  const certificates = trustedCAs.flatMap(certificatesIn);
  const name = "trust the certificate authorities";
  return certificates.length > 0
    ? managed(remote, {
        name,
        files: [{ path: TRUSTED_FILE, content: `${certificates.join("\n")}\n` }],
        activate: store(certificates),
      })
    : managed(remote, {
        name,
        files: [],
        checks: { "it trusts an authority that is no longer listed": sh`[ ! -e ${TRUSTED_FILE} ]` },
        activate: removeTrust,
      });
}
