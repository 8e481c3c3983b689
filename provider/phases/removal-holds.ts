// Another controller holds a Node's removal with an annotation, and lets it go on by taking that away.
import type { MemberContext } from "../clients/node-context";
import { watchingNode } from "../components/node-object";
import { milliseconds } from "../config/values/duration";
import { RERUN } from "../errors";
import type { KubeNode } from "../plan/objects";
import { someOf } from "../plan/summary";
import { readUntil } from "../runtime/waiting";
import { HOLD_PREFIXES, REMOVING_ANNOTATION } from "../stored/names";
import { ownNode } from "./removal";

type Stage = keyof typeof HOLD_PREFIXES;

const holdsOn = (node: KubeNode | undefined, stage: Stage): string[] =>
  Object.keys(node?.metadata.annotations ?? {}).filter((key) => key.startsWith(HOLD_PREFIXES[stage]));

/** A failure leaves the Node marked, until `putBackInService`. */
export async function awaitHolds(context: MemberContext, stage: Stage): Promise<void> {
  const { api, remote, machine, settings } = context;
  const read = async (): Promise<string[]> => {
    const holds = holdsOn(await ownNode(context), stage);
    if (holds.length > 0) await remote.task.report(`${remote.label}: wait for ${holds.join(", ")}`);
    return holds;
  };
  if ((await read()).length === 0) return;
  await api.changeNode(machine.identity.nodeName, () => ({
    metadata: { annotations: { [REMOVING_ANNOTATION]: stage } },
  }));
  const { timeout } = settings.drain;
  const holds = await watchingNode(context, (pause) =>
    readUntil(remote.task, milliseconds(timeout), read, ({ length }) => length === 0, pause),
  );
  if (holds.length > 0)
    throw remote.error(
      "cannot be removed",
      `its Node still has the annotation ${someOf(holds)} after ${timeout}`,
      `See the controller that has set it. Take it away by hand only if that one's work is done, ${RERUN}`,
    );
}
