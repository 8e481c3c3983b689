// The least that stock kubeadm needs: every control plane runs `init` at once, and workers join as soon as there is a token.
// It checks nothing, and cannot be interrupted.
import { randomBytes } from "node:crypto";
import type { LabHost } from "../lab/host";
import { asRoot, connectPods, initDocuments, type Layout, leniencyFor } from "../support/by-hand";

export async function buildAllAtOnce(layout: Layout): Promise<void> {
  const { version, controlPlanes, workers } = layout;
  const first = controlPlanes[0]!;
  const [token, lenient] = [
    `${randomBytes(3).toString("hex")}.${randomBytes(8).toString("hex")}`,
    leniencyFor(version),
  ];
  const init = {
    apiVersion: "kubeadm.k8s.io/v1beta4",
    kind: "InitConfiguration",
    bootstrapTokens: [{ token }],
    patches: { directory: "patches" },
  };
  const writeConfiguration = `mkdir -p patches; cat >init.yaml <<END\n${JSON.stringify(init)}\n---\n${initDocuments(layout)}\nEND`;
  const pki = await asRoot(
    first,
    `${writeConfiguration}
    for name in ca front-proxy-ca etcd-ca; do kubeadm init phase certs $name --config init.yaml >&2 & done
    mkdir -p /etc/kubernetes/pki; cd /etc/kubernetes/pki
    openssl genrsa -out sa.key 2048; openssl rsa -in sa.key -pubout -out sa.pub; wait; tar -c . | base64 -w 0`,
  );
  const members = controlPlanes.map(({ name, address }) => `${name}=https://${address}:2380`).join();
  const patch = [{ op: "add", path: "/spec/containers/0/command/-", value: `--initial-cluster=${members}` }];
  const initialize = (host: LabHost) =>
    asRoot(
      host,
      `${writeConfiguration}
      mkdir -p /etc/kubernetes/pki; base64 -d <<<${pki} | tar -x -C /etc/kubernetes/pki
      echo '${JSON.stringify(patch)}' >patches/etcd+json.json
      kubeadm init --config init.yaml ${lenient} ${host === first ? "" : "--skip-phases=upload-config/kubeadm,bootstrap-token,addon,show-join-command"}`,
    );
  const server = `https://${first.address}:6443`;
  const discovery = {
    kind: "Config",
    clusters: [{ name: "", cluster: { server, "certificate-authority": "ca.crt" } }],
  };
  const join = (host: LabHost) =>
    asRoot(
      host,
      `base64 -d <<<${pki} | tar -x ./ca.crt; echo '${JSON.stringify(discovery)}' >discovery.conf
      until curl -fs -m 2 -o /dev/null --cacert ca.crt -H 'Authorization: Bearer ${token}' ${server}/api/v1/namespaces/kube-system/configmaps/kube-proxy; do
        ((SECONDS < 240)); sleep 0.5
      done
      kubeadm join --discovery-file discovery.conf --tls-bootstrap-token ${token} ${lenient}`,
    );
  await Promise.all([...controlPlanes.map(initialize), ...workers.map(join)]);
  await connectPods([...controlPlanes, ...workers]);
}
