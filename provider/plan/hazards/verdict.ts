// Which hazards refuse an edit, and which only draw a warning.
import { overlayFlags } from "../../config/values/flags";
import { entriesOf, unique } from "../../config/values/objects";
import type { FlagsByProgram } from "../node-change";
import { apiServerEditHazards, apiServerHazards } from "./api-server";
import { authFileEditHazards, authFileHazards } from "./auth-files";
import { benchmarkEditHazards, benchmarkHazards } from "./cis";
import { controllerEditHazards, controllerHazards } from "./controllers";
import { etcdEditHazards, etcdHazards } from "./etcd";
import { fileEditHazards, fileHazards } from "./files";
import { type Hazard, refusalOf, warningOf } from "./hazard";
import { kubeletEditHazards, kubeletHazards } from "./kubelet";
import { mountHazards } from "./mounts";
import { proxyHazards } from "./proxy";
import type { Setup } from "./setup";
import { tokenEditHazards } from "./tokens";

const OF_SETTINGS = [
  apiServerHazards,
  authFileHazards,
  controllerHazards,
  etcdHazards,
  mountHazards,
  proxyHazards,
  kubeletHazards,
  fileHazards,
  benchmarkHazards,
];
const OF_EDITS = [
  apiServerEditHazards,
  tokenEditHazards,
  controllerEditHazards,
  etcdEditHazards,
  kubeletEditHazards,
  fileEditHazards,
  authFileEditHazards,
  benchmarkEditHazards,
];

/** What the cluster ran with before this edit. */
export interface History {
  setup: Setup;
  /** Flags that someone else put on the machine, as far as a refresh has found them. */
  foreignFlags?: FlagsByProgram;
  isSameMachine: boolean;
  /** An adopted cluster may run with settings that the program has not named so far. */
  isAdopted: boolean;
}

export interface Verdict {
  refusals: string[];
  warnings: string[];
}

const hazardsOf = (setup: Setup): Hazard[] => OF_SETTINGS.flatMap((rule) => rule(setup));

const editHazards = (before: Setup, after: Setup, isSameMachine: boolean): Hazard[] =>
  OF_EDITS.flatMap((rule) => rule(before, after, isSameMachine));

/** `setup`, plus the flags in `weaker` that `setup` does not set. */
const over = (weaker: FlagsByProgram, setup: Setup): Setup => ({
  ...setup,
  flags: Object.fromEntries(
    entriesOf(setup.flags).map(([program, flags]) => [program, overlayFlags(weaker[program] ?? [], flags)]),
  ),
});

/** With no history nothing is refused, since a new resource may be a running node that is renamed or adopted. */
export function judge(setup: Setup, history?: History): Verdict {
  const hazards = hazardsOf(setup);
  if (!history) return { refusals: [], warnings: hazards.map(warningOf) };
  const { foreignFlags = {}, isSameMachine, isAdopted } = history;
  const [before, after] = [over(foreignFlags, history.setup), over(foreignFlags, setup)];
  // An adopted cluster may always have had a setting that the Pulumi program now sets for the first time.
  const assumed = isAdopted
    ? { ...over(after.flags, before), kubelet: { ...after.kubelet, ...before.kubelet } }
    : before;
  const brokenAlready = hazardsOf(assumed).flatMap(({ breaks = [] }) => breaks);
  const isNew = ({ breaks = [] }: Hazard): boolean => breaks.some((name) => !brokenAlready.includes(name));
  return {
    refusals: [...hazards, ...editHazards(assumed, after, isSameMachine)].filter(isNew).map(refusalOf),
    warnings: unique(
      [...hazards, ...benchmarkHazards(after), ...editHazards(before, after, isSameMachine)].map(warningOf),
    ),
  };
}
