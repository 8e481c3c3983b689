// The file in which an adopted machine lists the settings that it keeps beyond the program.
import { isDeepStrictEqual } from "node:util";
import { RECORD_DIR } from "../stored/paths";
import { type Kept, type NamedSettings, stillKept } from "../plan/kept";
import { look, writeFile } from "./reads";
import type { Remote } from "./remote";
import { sh } from "../scripts/script";
import type { Step } from "./step";

const KEPT_FILE = `${RECORD_DIR}/kept.json`;

const isEmpty = (kept: Kept): boolean => Object.keys(kept).length === 0;

/** A file that cannot be read is an error: taken for empty, it would strip the machine. */
export async function readKept(remote: Remote): Promise<Kept> {
  const text = await look(remote, sh`if [ -e ${KEPT_FILE} ]; then cat ${KEPT_FILE}; else echo '{}'; fi`);
  try {
    return JSON.parse(text) as Kept;
  } catch {
    const next =
      "Undo the edit to it. Or delete it, and the machine loses the settings that the program does not name.";
    throw remote.error(`cannot read ${KEPT_FILE}`, "it is not JSON", next);
  }
}

/** The caller holds the host's lock. */
export async function changeKept(remote: Remote, change: (kept: Kept) => Kept): Promise<void> {
  const before = await readKept(remote);
  const kept = change(before);
  if (isDeepStrictEqual(kept, before)) return;
  const file = { path: KEPT_FILE, content: JSON.stringify(kept), mode: "600" };
  await remote.run("note the settings that it keeps", isEmpty(kept) ? sh`rm -f ${KEPT_FILE}` : writeFile(file));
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
    async apply() {
      if (differences.length > 0 || !isTakenOver) await step.apply();
      if (isTakenOver) await changeKept(remote, (kept) => stillKept(kept, named));
    },
  };
}
