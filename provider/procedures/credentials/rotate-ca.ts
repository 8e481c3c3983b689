// Replaces the cluster's CAs: trust both, reissue everything, and drop the old. No pod needs a restart, since the old CA
// signs the new one too.
import { X509Certificate } from "node:crypto";
import { keepCertificateChain } from "../../components/certificate-chain";
import { COREDNS } from "../../components/core-dns";
import { restartKubeProxy } from "../../components/kube-proxy";
import { publishCas } from "../../components/published-cas";
import { milliseconds } from "../../config/values/duration";
import { hasExpired } from "../../plan/certificates";
import { hasReached } from "../../plan/rotation";
import { type AcrossNodes, countedOperation, operation } from "../../runtime/operation";
import { converge } from "../../runtime/step";
import type { Stage } from "../../stored/credentials";
import { awaitReport, rollNodes } from "../roll-nodes";
import type { Worker } from "../workers";
import { reissueKubeletCertificates, trustOnWorker } from "./kubelet-certificates";
import { clusterCaOf, dropOldCas, reissueCertificates, trustNewCas } from "./new-cas";
import { type Rotating, stageOnControlPlanes, stopsEarly } from "./staged-rotation";

const onWorkers = (stage: Stage): AcrossNodes<Rotating, Worker> => ({
  nodes: ({ workers }) => workers,
  // A worker must not go back to a stage that a control plane has left behind.
  run: (worker, { rotation }) => trustOnWorker(worker, rotation, hasReached(rotation, stage) ? rotation.stage : stage),
});

async function reissueKubelets(rotating: Rotating): Promise<void> {
  const { api, cluster, rotation } = rotating;
  await rollNodes(rotating, async (node) => {
    if (await reissueKubeletCertificates(node, rotation, milliseconds(cluster.certificates.validity)))
      await awaitReport(api, node);
  });
}

/** The cluster's own pods must outlast the old CA, which may be about to expire. */
async function restartAddons({ api, rotation }: Rotating): Promise<void> {
  await restartKubeProxy(api);
  const template = { metadata: { annotations: { "pulumi-kubeadm/rotation": rotation.id } } };
  await api.request({ method: "PATCH", path: COREDNS, body: { spec: { template } }, expects: [404] });
  const end = new Date(new X509Certificate(clusterCaOf(rotation).former).validTo).toISOString();
  await api.task.warn(
    hasExpired(end)
      ? `${api.controlPlanes.label}: pods from before the rotation trust only the CA that has expired. Restart those that call the API.`
      : `${api.controlPlanes.label}: pods from before the rotation go on working until ${end}. Until you restart them, they would also believe a server that has the old CA's key.`,
  );
}

const REISSUE = operation<Rotating>()
  .rolling("reissue the control planes' certificates", stageOnControlPlanes("reissue", reissueCertificates))
  .everywhere("keep the API servers' chain through renewals", {
    nodes: ({ controlPlanes }) => controlPlanes,
    run: ({ remote }) => remote.exclusively(() => converge(remote, [keepCertificateChain(remote)])),
  })
  .phase("reissue the kubelets' certificates", reissueKubelets);

const DROP = operation<Rotating>()
  .rolling("drop the old CAs on the control planes", stageOnControlPlanes("drop", dropOldCas))
  .everywhere("drop the old CA on the workers", onWorkers("drop"))
  .phase("publish the new CAs alone", ({ api }) => publishCas(api))
  .phase("restart kube-proxy and CoreDNS", restartAddons);

// A kubelet that lacks the new CA would refuse the API servers' calls for logs and exec.
const mayReissue = ({ absentees, rotation }: Rotating): boolean =>
  absentees.length === 0 || hasReached(rotation, "reissue");

export const ROTATE_CA = countedOperation<Rotating>()
  .rolling("trust both on the control planes", stageOnControlPlanes("trust", trustNewCas))
  .everywhere("trust both on the workers", onWorkers("trust"))
  .phaseIf(
    ({ rotation }) => !hasReached(rotation, "reissue"),
    "publish both",
    ({ api }) => publishCas(api),
  )
  .includeIf(mayReissue, REISSUE)
  .includeIf((rotating) => !stopsEarly(rotating), DROP);
