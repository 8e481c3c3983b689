// Registers a member's Node, and sets its labels, annotations, taints and pod CIDRs.
import { podPath } from "../clients/kubernetes";
import type { MemberContext } from "../clients/node-context";
import { watchedNode, watching } from "../clients/watch";
import { milliseconds } from "../config/values/duration";
import { HostError, RERUN } from "../errors";
import { metadataChange } from "../plan/metadata";
import { isMirrorPod, type KubeNode, nodeSchema } from "../plan/objects";
import { managed } from "../runtime/managed";
import { lazily, type Step, type Steps } from "../runtime/step";
import { attemptWithin, type Pause, pollUntil, readUntil } from "../runtime/waiting";
import { type Script, sh } from "../scripts/script";
import { systemctl } from "../scripts/systemd";
import { UPDATED_ANNOTATION } from "../stored/names";
import { UID_FILE } from "../stored/paths";

/** How long a controller manager that has just started may take to hand out ranges. */
const ALLOCATION_MS = 30_000;
const REGISTRATION_MS = 20_000;
const NOTE_MS = 10_000;

export const nodeOf = ({ api, machine }: MemberContext): Promise<KubeNode | undefined> =>
  api.node(machine.identity.nodeName);

/** Calls `wait` with a pause that ends when the member's Node changes. */
export const watchingNode = <T>({ api, machine }: MemberContext, wait: (pause: Pause) => Promise<T>): Promise<T> =>
  watching(api, [watchedNode(machine.identity.nodeName)], wait);

/** Lets the kubelet register a new Node when it next starts. */
export async function forgetNode({ api, remote, machine }: MemberContext, then: Script = sh`:`): Promise<void> {
  // The pods have addresses from the old Node's pod CIDR.
  for (const pod of await api.podsOn(machine.identity.nodeName))
    if (!isMirrorPod(pod)) await api.delete(podPath(pod), pod.metadata.uid);
  await remote.run("restart the kubelet", sh`rm -f ${UID_FILE}; ${then}`);
}

/** Steps share one reading of the Node. */
interface SharedNode {
  read(): Promise<KubeNode | undefined>;
  forget(): void;
}

function sharedNode(context: MemberContext, seen?: KubeNode): SharedNode {
  let node: Promise<KubeNode | undefined> | undefined = seen && Promise.resolve(seen);
  return { read: () => (node ??= nodeOf(context)), forget: () => (node = undefined) };
}

/** A kubelet registers only as it starts. */
function register(context: MemberContext, node: SharedNode): Step {
  const { remote } = context;
  return {
    name: "register the Node",
    observe: async () => ((await node.read()) ? [] : ["its Node has been deleted"]),
    async apply() {
      await forgetNode(context, systemctl("restart", "kubelet"));
      const limit = remote.task.timeouts.retry;
      const unregistered = async (): Promise<string | undefined> => {
        node.forget();
        return (await node.read()) ? undefined : `the kubelet did not register it within ${limit}`;
      };
      const obstacle = await watchingNode(context, (pause) =>
        pollUntil(remote.task, milliseconds(limit), unregistered, pause),
      );
      if (obstacle)
        throw remote.error("cannot register the Node", obstacle, `See \`journalctl -u kubelet\` there, ${RERUN}`);
    },
  };
}

export function rememberUid(context: MemberContext, shared = sharedNode(context), isFresh = false): Step {
  const name = "remember its Node";
  return lazily(name, async () => {
    const node = await shared.read();
    const step = managed(context.remote, { name, files: node ? [{ path: UID_FILE, content: node.metadata.uid }] : [] });
    return isFresh ? { ...step, observe: () => Promise.resolve([`${UID_FILE} is missing`]) } : step;
  });
}

function applyMetadata(context: MemberContext, shared: SharedNode): Step {
  const { api, role, machine, settings } = context;
  const change = (node: KubeNode): ReturnType<typeof metadataChange> =>
    metadataChange(node, role, machine.identity.token, settings);
  return {
    name: "set labels, annotations and taints",
    async observe() {
      const node = await shared.read();
      return node ? change(node).differences.map((what) => `${what} differs`) : [];
    },
    apply: async () => api.changeNode(machine.identity.nodeName, (node) => change(node).patch, await shared.read()),
  };
}

function assignRanges(context: MemberContext, shared: SharedNode, podCIDRs: string[]): Step {
  const { api, remote, machine } = context;
  return {
    name: "give the Node its pod ranges",
    async observe() {
      const node = await shared.read();
      return node && node.spec.podCIDRs?.join() !== podCIDRs.join() ? ["its Node lacks its podCidrs"] : [];
    },
    apply: () =>
      api.changeNode(machine.identity.nodeName, ({ spec }) => {
        if (!spec.podCIDRs) return { spec: { podCIDR: podCIDRs[0], podCIDRs } };
        throw remote.error(
          "cannot change podCidrs",
          `its Node has ${spec.podCIDRs.join(", ")}`,
          "Set those. Or remove the node and run `pulumi up`, and then add it again.",
        );
      }),
  };
}

/** `kubeadm join` ends once the kubelet has its certificate, a moment before that registers. A restart would only set it back. */
export async function awaitRegistration(context: MemberContext): Promise<void> {
  const { task } = context.remote;
  await watchingNode(context, (pause) =>
    readUntil(task, REGISTRATION_MS * task.slowness, () => nodeOf(context), Boolean, pause),
  );
}

/** An API that takes no writes must not hold up the update that mends it. Returns the Node, if the note was made. */
export async function noteUpdate({ api, machine }: MemberContext, startedAt: string): Promise<KubeNode | undefined> {
  const body = { metadata: { annotations: { [UPDATED_ANNOTATION]: startedAt } } };
  const response = await attemptWithin(api.task, NOTE_MS, () =>
    api.request({ method: "PATCH", path: `/api/v1/nodes/${machine.identity.nodeName}`, body, expects: [404] }),
  );
  return response instanceof HostError || response?.status !== 200
    ? undefined
    : nodeSchema.safeParse(response.body).data;
}

/** `seen` is the Node, if it has just been read. The machine of a node that `isFresh` remembers none yet. */
export function registrationSteps(context: MemberContext, seen?: KubeNode, isFresh = false): Steps {
  const node = sharedNode(context, seen);
  const { podCidrs } = context.settings;
  return [
    register(context, node),
    rememberUid(context, node, isFresh),
    podCidrs && assignRanges(context, node, podCidrs),
    applyMetadata(context, node),
  ];
}

/**
 * Waits for the Node's pod CIDRs, which a `custom` network needs. If the pod subnet is full, the Node is returned
 * without them.
 */
export async function allocatedNode(context: MemberContext): Promise<KubeNode> {
  const limitMs = context.cluster.allocatesRanges ? ALLOCATION_MS * context.remote.task.slowness : 0;
  const node = await watchingNode(context, (pause) =>
    readUntil(
      context.remote.task,
      limitMs,
      () => nodeOf(context),
      (found) => !!found?.spec.podCIDRs,
      pause,
    ),
  );
  if (!node) throw context.remote.error("has lost its Node", "something deleted it meanwhile", `Stop that, ${RERUN}`);
  return node;
}
