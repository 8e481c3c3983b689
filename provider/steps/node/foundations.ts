// What a node stands on.
import { type Machine, nodeIps } from "../../config/machine";
import { filesNamedBy } from "../../config/render/static-pod";
import { RERUN } from "../../errors";
import { look } from "../../ssh/files";
import type { Remote } from "../../ssh/remote";
import { sh } from "../../ssh/script";
import { fileNeeds } from "../change/files";
import { type Carried, patchFile, podRecordFile, recipeOf, type RenderedPod, renderPods } from "../change/pod-record";
import { RESTART_CONTAINERD } from "../change/reconfigure";
import { transact } from "../change/transaction";
import { kubeadmPath } from "../cluster/kubeadm";
import { converge, onEach, type Steps, together } from "../step";
import { isControlPlane, type NodeContext } from "./context";
import { haproxy, keepalived } from "./endpoint";
import { binaryLinks, enableKubelet, kubeletFiles, linkTools, switchLinks, validateKubelet } from "./kubelet";

/** These disturb nothing, before or after it joins. A joiner also needs `members` that are about to leave. */
export function foundations(context: NodeContext, members: Machine[] = []): Steps {
  const { remote, cluster, machine, declared } = context;
  const ips = nodeIps([...declared, ...members]);
  return [
    linkTools(context),
    enableKubelet(context),
    haproxy(remote, cluster.endpoint, ips),
    // Peers are only added here. One that is leaving must hear from the others until it has gone.
    isControlPlane(context) &&
      keepalived(remote, cluster.endpoint, machine.identity.nodeIp, (current) => [...current, ...ips]),
  ];
}

/** Writes all that `kubeadm init` or `join` reads, so that the node starts as the program wants it and restarts nothing afterwards. */
export async function layFoundations(
  context: NodeContext,
  members: Machine[] = [],
  carried: Carried = {},
): Promise<RenderedPod[]> {
  const { remote, cluster, machine } = context;
  await converge(remote, [linkTools(context)]);
  const [files, kubelet, rendered] = await together(
    fileNeeds(context),
    kubeletFiles(context),
    isControlPlane(context)
      ? renderPods(remote, kubeadmPath(cluster), machine.identity, recipeOf(context), carried)
      : undefined,
    validateKubelet(context),
    onEach(foundations(context, members), (step) => converge(remote, [step])),
  );
  remote.operation.hasChanged = true;
  await transact(remote, "write its configuration", [
    ...files.parts,
    ...(files.restarts.has("containerd") ? [RESTART_CONTAINERD] : []),
    { files: rendered && [...rendered.pods.map(patchFile), podRecordFile(rendered.record)] },
    { apply: switchLinks(binaryLinks(context)) },
    // kubeadm reloads systemd before it starts the kubelet.
    { files: kubelet.files },
  ]);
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
