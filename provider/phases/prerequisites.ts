// What must be on a machine before `kubeadm init` or `join` runs.
import { kubeadmPath } from "../clients/kubeadm";
import { isControlPlane, type NodeContext } from "../clients/node-context";
import { keepCertificateChain } from "../components/certificate-chain";
import { placeSharedFiles, recordAmong, type SharedFiles } from "../components/credential-record";
import { haproxy, keepalived } from "../components/endpoint";
import {
  binaryLinks,
  enableKubelet,
  kubeletFiles,
  linkTools,
  switchLinks,
  validateKubelet,
} from "../components/kubelet";
import { checkNoManifestCopies } from "../components/manifest-copies";
import {
  type Carried,
  patchFile,
  podRecordFile,
  type RenderedPod,
  renderPods,
} from "../components/static-pod-rendering";
import { fileNeeds } from "../components/user-files";
import { identitiesOf, type Machine, nodeIps } from "../config/machine";
import { controlPlaneSpecOf } from "../config/render/pod-settings";
import { filesNamedBy } from "../config/render/static-pod";
import { textAt } from "../config/values/objects";
import { RERUN } from "../errors";
import { together } from "../runtime/concurrency";
import { existingPaths, look } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { applyTogether, converge, type Steps } from "../runtime/step";
import { type Part, transact, UNDO_SCRIPT, undoCutTransaction } from "../runtime/transaction";
import { lines, sh } from "../scripts/script";
import { CROSS_SIGNED_FILE } from "../stored/credentials";
import { PKI_DIR } from "../stored/paths";
import type { Inheritance } from "../stored/pod-record";
import { RESTART_CONTAINERD } from "./node-needs";

/**
 * These steps are safe on a running node too. A joining node also needs `members`: control planes that may be about to
 * leave. With `awaitsVirtualIp`, a control plane gets keepalived only later, from its own resource.
 */
function endpointSteps(context: NodeContext & { awaitsVirtualIp?: boolean }, members: Machine[] = []): Steps {
  const { remote, cluster, declared } = context;
  return [
    haproxy(remote, cluster.endpoint, identitiesOf([...declared, ...members])),
    !context.awaitsVirtualIp && virtualIpOf(context, members),
  ];
}

/** Peers are only added here. A control plane that is leaving must get VRRP from the others until it has gone. */
export function virtualIpOf(context: NodeContext, members: Machine[] = []): Steps[number] {
  const { remote, cluster, machine, declared } = context;
  const ips = nodeIps([...declared, ...members]);
  return (
    isControlPlane(context) &&
    keepalived(remote, cluster.endpoint, machine.identity.nodeIp, (current) => [...current, ...ips])
  );
}

export const prerequisites = (context: NodeContext): Steps => [
  linkTools(context),
  enableKubelet(context),
  ...endpointSteps(context),
];

/** An adopted cluster may have kubeadm keep its certificates elsewhere, and we look for them in the usual folder. */
function linkCertificatesDir(inherited: Inheritance | undefined): Part {
  const dir = textAt(inherited?.configuration, ["certificatesDir"]) ?? PKI_DIR;
  return dir === PKI_DIR
    ? {}
    : { apply: sh`mkdir -p ${PKI_DIR}; [ ${dir} -ef ${PKI_DIR} ] || ln -sT ${PKI_DIR} ${dir}` };
}

/** Writes all that `kubeadm init` or `join` reads, so that the node starts as the program wants it and restarts nothing afterwards. */
export async function writePrerequisites(
  context: NodeContext & { awaitsVirtualIp?: boolean },
  members: Machine[] = [],
  { shared = {}, ...carried }: Carried & { shared?: SharedFiles } = {},
): Promise<RenderedPod[]> {
  const { remote, cluster, machine } = context;
  const [cutTransactions, files, kubelet, rendered] = await together(
    existingPaths(remote, [UNDO_SCRIPT]),
    fileNeeds(context),
    kubeletFiles(context),
    isControlPlane(context)
      ? renderPods(remote, kubeadmPath(cluster), machine.identity, controlPlaneSpecOf(context), {
          ...carried,
          credentials: recordAmong(shared),
        })
      : undefined,
    validateKubelet(context),
    isControlPlane(context) && checkNoManifestCopies(remote),
  );
  // Its undo would otherwise run later, on the live node.
  if (cutTransactions.length > 0) {
    await undoCutTransaction(remote);
    return writePrerequisites(context, members, { shared, ...carried });
  }
  remote.task.hasChanged = true;
  // The user's files may replace the machine's own, and so need a way back.
  if (files.parts.length > 0)
    await transact(remote, "write its files", [
      ...files.parts,
      ...(files.restarts.has("containerd") ? [RESTART_CONTAINERD] : []),
    ]);
  const parts = rendered ? [placeSharedFiles(shared), linkCertificatesDir(carried.inherited)] : [];
  const configuration = {
    name: "write its configuration",
    files: [
      ...parts.flatMap((part) => part.files ?? []),
      ...(rendered ? [...rendered.pods.map(patchFile), podRecordFile(rendered.record)] : []),
      ...kubelet.files,
    ],
    activate: lines([...parts.map(({ apply }) => apply), switchLinks(binaryLinks(context))]),
  };
  await applyTogether(remote, [configuration, enableKubelet(context, true), ...endpointSteps(context, members)]);
  if (shared[CROSS_SIGNED_FILE]) await converge(remote, [keepCertificateChain(remote)]);
  return rendered?.pods ?? [];
}

/** An adopted cluster's flags may name files that were only ever copied by hand. */
export async function checkNamedFiles(remote: Remote, pods: RenderedPod[]): Promise<void> {
  const paths = pods.flatMap(({ pod }) => filesNamedBy(pod));
  if (paths.length === 0) return;
  const missing = await look(remote, sh`for path in ${paths}; do [ -e "$path" ] || printf '%s ' "$path"; done`);
  if (missing)
    throw remote.error(
      "lacks files that the control plane's flags name",
      missing,
      `Give them in controlPlane.files, ${RERUN}`,
    );
}
