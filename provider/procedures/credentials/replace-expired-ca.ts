// `rotate.ca` for a CA that has expired. The cluster is down, so there is nothing to roll: every control plane gets the new
// CAs at once. The usual rotation then goes on from its last stage, and brings the workers back.
import { X509Certificate } from "node:crypto";
import type { ControlPlaneMember } from "../../clients/node-context";
import { caExpiry } from "../../components/certificate-renewal";
import { credentialRecordFile, readCredentialRecord } from "../../components/credential-record";
import { POD_NAMES } from "../../config/values/components";
import { milliseconds } from "../../config/values/duration";
import { awaitServing } from "../../phases/serving";
import { hasExpired } from "../../plan/certificates";
import { furthest } from "../../plan/rotation";
import type { NodeHost } from "../../runtime/access";
import { operation } from "../../runtime/operation";
import { transact } from "../../runtime/transaction";
import { sh, using } from "../../scripts/script";
import type { Rotation } from "../../stored/credentials";
import {
  checkAllAreUp,
  type ClusterMembers,
  reachControlPlanes,
  type ReachedControlPlanes,
  recordsOf,
} from "../participants";
import { reissueKubeletCertificates } from "./kubelet-certificates";
import { clusterCaOf, makeCas, reissuedFiles } from "./new-cas";

type Reviving = ReachedControlPlanes & { rotation: Rotation };

const hasExpiredCa = async ({ remote }: NodeHost): Promise<boolean> => hasExpired(await caExpiry(remote));

/** It waits for nothing, since etcd has no quorum until most control planes have had this. */
async function takeNewCas(node: ControlPlaneMember, { rotation }: Reviving): Promise<void> {
  const { remote, machine } = node;
  const record = await readCredentialRecord(remote);
  // Without the API, a kubelet that restarts never ends the pod of a changed manifest. It does start a container again.
  const restartPods = using(
    "renewal",
    sh`node_name=${machine.identity.nodeName}
    for pod in ${Object.values(POD_NAMES)}; do
      for id in $(running_containers "$pod"); do ctr -n k8s.io tasks kill -s KILL "$id" || true; done
    done`,
  );
  remote.task.hasChanged = true;
  await transact(remote, "replace its expired CA", [
    reissuedFiles(node, rotation, "drop"),
    { files: [credentialRecordFile({ ...record, ca: { ...rotation, stage: "drop" } })], apply: restartPods },
  ]);
}

const REPLACE = operation<Reviving>()
  .rolling("give the control planes the new CAs", {
    nodes: ({ controlPlanes }) => controlPlanes,
    isDone: async (node) => !(await hasExpiredCa(node)),
    run: (node, reviving) => node.remote.exclusively(() => takeNewCas(node, reviving)),
  })
  // A kubelet whose certificate has expired does not start, and so starts no static pod.
  .everywhere("reissue their kubelets' certificates", {
    nodes: ({ controlPlanes }) => controlPlanes,
    run: (node, { rotation, cluster }) =>
      reissueKubeletCertificates(node, rotation, milliseconds(cluster.certificates.validity)),
  })
  .everywhere("wait for them", { nodes: ({ controlPlanes }) => controlPlanes, run: awaitServing });

/** Does nothing while the CA is valid, unless a run that was killed has begun this. */
export async function replaceExpiredCa(members: ClusterMembers, id: string): Promise<void> {
  const reached = await reachControlPlanes(members);
  const begun = furthest((await recordsOf(reached)).map(({ ca }) => ca));
  const [first] = reached.controlPlanes;
  const isDown = begun
    ? hasExpired(new X509Certificate(clusterCaOf(begun).former).validTo)
    : !!first && (await hasExpiredCa(first));
  if (!first || !isDown) return;
  checkAllAreUp(reached, "replace its expired CA");
  await REPLACE.run(members.api.task, { ...reached, rotation: begun ?? (await makeCas(first, id)) });
}
