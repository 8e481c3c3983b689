// The file in which an adopted machine lists the settings that it keeps beyond the program.
import { isDeepStrictEqual } from "node:util";
import { type NamedSettings, stillKept } from "../plan/kept";
import { writeFile } from "../scripts/files";
import { sh } from "../scripts/script";
import { type Kept, keptSchema } from "../stored/adopted-settings";
import { KEPT_FILE } from "../stored/paths";
import { readJsonFile } from "./reads";
import type { Remote } from "./remote";
import type { Step } from "./step";

const isEmpty = (kept: Kept): boolean => Object.keys(kept).length === 0;

/** A file that cannot be read is an error: treating it as empty would remove the machine's kept settings. */
export async function readKept(remote: Remote): Promise<Kept> {
  const next = "Undo the edit to it. Or delete it, and the machine loses the settings that the program does not name.";
  return (await readJsonFile(remote, KEPT_FILE, keptSchema, next)) ?? {};
}

/** The caller holds the host's lock. */
export async function changeKept(remote: Remote, change: (kept: Kept) => Kept): Promise<void> {
  const before = await readKept(remote);
  const kept = change(before);
  if (isDeepStrictEqual(kept, before)) return;
  const file = { path: KEPT_FILE, content: JSON.stringify(kept), mode: "600" };
  await remote.run("record the settings that it keeps", isEmpty(kept) ? sh`rm -f ${KEPT_FILE}` : writeFile(file));
}

export const leaveAlone = (name: string): Step => ({
  name,
  observe: () => Promise.resolve([]),
  apply: () => Promise.resolve(),
});

/**
 * The step that `make` gives for what the machine keeps. What the program names leaves that list only once the step has
 * succeeded, so an edit that fails and is reverted strips nothing.
 */
export function keeping(remote: Remote, named: NamedSettings, make: (kept: Kept) => Step): Step {
  const plain = make({});
  let step = plain;
  let differences: string[] = [];
  let isTakenOver = false;
  const apply = async (): Promise<void> => {
    if (differences.length > 0 || !isTakenOver) await step.apply();
    if (isTakenOver) await changeKept(remote, (kept) => stillKept(kept, named));
  };
  return {
    name: plain.name,
    async observe() {
      // Most machines keep nothing. Looking at both together spares them a round trip.
      const [reading, looking] = [readKept(remote), plain.observe()];
      await Promise.allSettled([reading, looking]);
      const before = await reading;
      const kept = stillKept(before, named);
      isTakenOver = !isDeepStrictEqual(kept, before);
      step = isEmpty(kept) ? plain : make(kept);
      differences = await (step === plain ? looking : step.observe());
      return isTakenOver ? [...differences, "the program names a setting that adoption kept"] : differences;
    },
    // Until it has observed, it does not know what the machine keeps.
    apply: Object.assign(apply, {
      bundle: () => (differences.length > 0 && !isTakenOver ? step.apply.bundle?.() : undefined),
    }),
  };
}
