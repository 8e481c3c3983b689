// `install.trustedCAs`, in the machine's own store.
import { certificatesIn } from "../config/values/credentials";
import { keeping } from "../runtime/kept-settings";
import { managed } from "../runtime/managed";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { sh, using } from "../scripts/script";
import { TRUSTED_FILE } from "../stored/paths";

export const trustAuthorities = (remote: Remote, trustedCAs: string[] | undefined): Step =>
  keeping(remote, { trustedCAs }, (kept) => trustOnly(remote, trustedCAs ?? kept.trustedCAs));

function trustOnly(remote: Remote, trustedCAs: string[] = []): Step {
  const certificates = trustedCAs.flatMap(certificatesIn);
  const name = "trust the certificate authorities";
  return certificates.length > 0
    ? managed(remote, {
        name,
        files: [{ path: TRUSTED_FILE, content: `${certificates.join("\n")}\n` }],
        activate: using("trusted-cas", sh`store_trusted_cas ${certificates}`),
      })
    : managed(remote, {
        name,
        files: [],
        checks: { "it trusts an authority that is no longer listed": sh`[ ! -e ${TRUSTED_FILE} ]` },
        activate: using("uninstall", sh`remove_trusted_cas`),
      });
}
