// Takes a Node out of service and back. What we changed is noted on the Node, so that any later run can undo just that.
import { EXCLUSION_LABEL } from "../config/settings";
import { messageOf } from "../errors";
import { CORDON_ANNOTATION as CORDONED, type KubeNode } from "../plan/objects";
import { converge, type Step } from "../runtime/step";
import type { MemberContext } from "../clients/node-context";
import { runHooks } from "./hooks";

/** Holds, as JSON, the label's earlier value. */
const EXCLUDED = "pulumi-kubeadm/excluded";

const change = ({ api, machine }: MemberContext, patchFor: (node: KubeNode) => object | undefined): Promise<void> =>
  api.changeNode(machine.identity.nodeName, patchFor);

export const excludeFromLoadBalancers = (context: MemberContext): Promise<void> =>
  change(context, ({ metadata: { labels, annotations } }) => ({
    metadata: {
      labels: { [EXCLUSION_LABEL]: "true" },
      annotations: { [EXCLUDED]: annotations?.[EXCLUDED] ?? JSON.stringify(labels?.[EXCLUSION_LABEL] ?? null) },
    },
  }));

/** A Node that someone else cordoned gets no note, and so stays cordoned. */
export const cordon = (context: MemberContext): Promise<void> =>
  change(context, ({ spec }) =>
    spec.unschedulable
      ? undefined
      : { metadata: { annotations: { [CORDONED]: "true" } }, spec: { unschedulable: true } },
  );

function undoing({ metadata: { annotations = {} } }: KubeNode): object | undefined {
  const [cordoned, excluded] = [annotations[CORDONED], annotations[EXCLUDED]];
  if (!cordoned && !excluded) return undefined;
  return {
    metadata: {
      annotations: { [CORDONED]: null, [EXCLUDED]: null },
      labels: excluded ? { [EXCLUSION_LABEL]: JSON.parse(excluded) as unknown } : {},
    },
    spec: cordoned ? { unschedulable: null } : {},
  };
}

export function uncordonIfWeCordoned(context: MemberContext): Step {
  return {
    name: "put the Node back in service",
    async observe() {
      const node = await context.api.node(context.machine.identity.nodeName);
      return node && undoing(node) ? ["an interrupted drain left it out of service"] : [];
    },
    async apply() {
      await runHooks(context, "beforeUncordon");
      await change(context, undoing);
    },
  };
}

export async function backInServiceOnFailure(context: MemberContext, action: () => Promise<void>): Promise<void> {
  const { remote } = context;
  try {
    await action();
  } catch (error) {
    await converge(remote, [uncordonIfWeCordoned(context)]).catch((failure: unknown) =>
      remote.task.warn(`${remote.label} is still cordoned. ${messageOf(failure)}`),
    );
    throw error;
  }
}
