// Takes a Node out of service and back. Annotations record what we changed, so that any later run can undo just that.
import { z } from "zod";
import type { MemberContext } from "../clients/node-context";
import { EXCLUSION_LABEL } from "../config/settings";
import { messageOf } from "../errors";
import type { KubeNode } from "../plan/objects";
import { converge, type Step } from "../runtime/step";
import { parseJson } from "../stored/json";
import { CORDON_ANNOTATION, EXCLUDED_ANNOTATION, REMOVING_ANNOTATION } from "../stored/names";
import { runHooks } from "./hooks";

const change = ({ api, machine }: MemberContext, patchFor: (node: KubeNode) => object | undefined): Promise<void> =>
  api.changeNode(machine.identity.nodeName, patchFor);

export const excludeFromLoadBalancers = (context: MemberContext): Promise<void> =>
  change(context, ({ metadata: { labels, annotations } }) => ({
    metadata: {
      labels: { [EXCLUSION_LABEL]: "true" },
      annotations: {
        [EXCLUDED_ANNOTATION]: annotations?.[EXCLUDED_ANNOTATION] ?? JSON.stringify(labels?.[EXCLUSION_LABEL] ?? null),
      },
    },
  }));

/** A Node that someone else cordoned gets no annotation, and so stays cordoned. */
export const cordon = (context: MemberContext): Promise<void> =>
  change(context, ({ spec }) =>
    spec.unschedulable
      ? undefined
      : { metadata: { annotations: { [CORDON_ANNOTATION]: "true" } }, spec: { unschedulable: true } },
  );

function undoing({ metadata: { annotations = {} } }: KubeNode): object | undefined {
  const [cordoned, excluded] = [annotations[CORDON_ANNOTATION], annotations[EXCLUDED_ANNOTATION]];
  if (!cordoned && !excluded && !annotations[REMOVING_ANNOTATION]) return undefined;
  return {
    metadata: {
      annotations: { [CORDON_ANNOTATION]: null, [EXCLUDED_ANNOTATION]: null, [REMOVING_ANNOTATION]: null },
      labels: excluded ? { [EXCLUSION_LABEL]: parseJson(z.string(), excluded) ?? null } : {},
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

export const uncordon = (context: MemberContext): Promise<void> =>
  converge(context.remote, [uncordonIfWeCordoned(context)]);

/** Uncordons after a failure. If that fails too, this only warns, so that the first failure is the one reported. */
export async function putBackInService(context: MemberContext): Promise<void> {
  const { remote } = context;
  await uncordon(context).catch((failure: unknown) =>
    remote.task.warn(`${remote.label} is still cordoned. ${messageOf(failure)}`),
  );
}
