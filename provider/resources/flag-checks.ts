// Refuses in a preview the flags and feature gates that a release does not take.
import { InvalidInput } from "../config/schema/parse";
import type { ParsedCluster } from "../config/settings";
import { hasUnknown } from "../config/values/unknown";
import type { Fault } from "../plan/hazards/release-flags";
import { isAccepted } from "../plan/risks/risk";
import { Run } from "../runtime/run";
import { isFirstWarning } from "../runtime/warnings";

/** What has passed `before` is let through, since a vendor's build may have flags of its own. */
export function checkFlags(
  run: Run,
  { name, settings: { acceptRisks } }: ParsedCluster,
  owner: string,
  warn: (text: string) => void,
  { found, before }: { found: Fault[]; before: Fault[] },
): void {
  if (hasUnknown(acceptRisks)) return;
  const faults = found.filter(
    (fault, index) =>
      found.findIndex(({ id }) => id === fault.id) === index &&
      !isAccepted(fault, acceptRisks) &&
      !before.some(({ id }) => id === fault.id),
  );
  const certain = faults.filter(({ isCertain }) => isCertain);
  if (certain.length > 0)
    throw new InvalidInput(
      certain.map(
        ({ id, problem, next }) => `${owner}: ${problem}. ${next} If your build has it, add "${id}" to acceptRisks.`,
      ),
    );
  for (const { id, problem, next } of faults)
    if (isFirstWarning(run, name, id))
      warn(
        `As far as this package knows, ${problem}. ${next} \`pulumi up\` asks the program itself before it restarts it.`,
      );
}
