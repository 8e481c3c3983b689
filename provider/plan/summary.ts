// One cluster's summary in a preview: a few lines, however many nodes it has.
import { entryOf, unique } from "../config/values/objects";
import { hasUnknown } from "../config/values/unknown";
import type { Kind } from "../stored/state";
import type { Action, Disruption } from "./actions";
import type { Budget } from "./budget";

/** What a run will do to one resource. Nodes that leave the program have the kind "removal". */
export interface PlannedChange {
  kind: Kind | "removal";
  name: string;
  actions: Action[];
  isNew?: boolean;
  pool?: string;
  maxUnavailable?: Budget;
}

export interface Topology {
  /** The control planes that are members before and after the run. */
  controlPlanes: string[];
  hasStackedEtcd: boolean;
  /** The control plane whose own address is the endpoint. */
  endpointOwner?: string;
}

const MOST_NAMES = 3;
const MOST_FIXES = 3;
const MOST_LOSSES = 4;
/** Pulumi indents a message by four columns. */
const WIDTH = 96;

/** Such as "w-1 and w-2", or "w-1, w-2, w-3 and 497 more". */
export function someOf(names: string[]): string {
  const shown =
    names.length > MOST_NAMES + 1 ? [...names.slice(0, MOST_NAMES), `${names.length - MOST_NAMES} more`] : names;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : shown.join();
}

const counted = (changes: PlannedChange[], plural: string): string =>
  changes.length > MOST_NAMES ? `${changes.length} ${plural}` : someOf(changes.map(({ name }) => name));

const disruptionsOf = ({ actions }: PlannedChange): (Disruption & { brief: string })[] =>
  actions.filter((action): action is Disruption & { brief: string } => typeof action !== "string" && !!action.brief);

function paceOfWorkers(changes: PlannedChange[]): string {
  const [budget, ...others] = unique(changes.map(({ maxUnavailable = 1 }) => maxUnavailable));
  if (others.length > 0 || hasUnknown(budget)) return "within maxUnavailable";
  return `${budget === 1 ? "one" : budget} at a time${unique(changes.map(({ pool }) => pool)).length > 1 ? " in each pool" : ""}`;
}

interface Stage {
  kinds: PlannedChange["kind"][];
  /** Who acts. */
  subject(changes: PlannedChange[]): string;
  /** How several of them take turns. */
  pace?(changes: PlannedChange[]): string;
}

/** In the order of a run. */
const STAGES: Stage[] = [
  { kinds: ["Host"], subject: (changes) => counted(changes, "machines") },
  { kinds: ["Cluster"], subject: () => "The cluster" },
  {
    kinds: ["ControlPlaneNode"],
    subject: (changes) => counted(changes, "control planes"),
    pace: () => "one at a time",
  },
  { kinds: ["WorkerNode"], subject: (changes) => counted(changes, "workers"), pace: paceOfWorkers },
  { kinds: ["CniConfig"], subject: () => "The pod network" },
  {
    kinds: ["Addon"],
    subject: (changes) => `${changes.length > MOST_NAMES ? "" : "Addon "}${counted(changes, "Addons")}`,
  },
  { kinds: ["ClusterUser", "Kubeconfig"], subject: () => "Access" },
  { kinds: ["Fleet"], subject: () => "The control planes" },
  { kinds: ["removal"], subject: (changes) => counted(changes, "nodes") },
];

/** Each distinct action once. One that only some of `changes` have says which. */
function actionList(changes: PlannedChange[], areFixes: boolean): string[] {
  const owners = new Map<string, PlannedChange[]>();
  const briefsOf = (change: PlannedChange): string[] =>
    unique(disruptionsOf(change).flatMap(({ brief, isFix = false }) => (isFix === areFixes ? brief : [])));
  // The longest list gives the order, since the others are mostly parts of it.
  for (const change of changes.toSorted((a, b) => b.actions.length - a.actions.length))
    for (const brief of briefsOf(change)) entryOf(owners, brief, () => []).push(change);
  return [...owners].map(([brief, some]) =>
    some.length < changes.length ? `${brief} (${counted(some, "of them")})` : brief,
  );
}

function stageLine(stage: Stage, changes: PlannedChange[]): string {
  const running = changes.filter(({ isNew }) => !isNew);
  const pace = running.length > 1 && stage.pace ? `, ${stage.pace(running)}` : "";
  const fixes = actionList(changes, true);
  const hidden = fixes.length - MOST_FIXES;
  const all = [
    ...actionList(changes, false),
    ...fixes.slice(0, MOST_FIXES),
    ...(hidden > 0 ? [`fix ${hidden} more`] : []),
  ];
  return `${stage.subject(changes)}${pace}: ${all.join("; ")}`;
}

function apiLine(changes: PlannedChange[], { controlPlanes, hasStackedEtcd, endpointOwner }: Topology): string {
  const disruptions = changes
    .filter(({ kind }) => ["Cluster", "ControlPlaneNode", "Fleet"].includes(kind))
    .flatMap(disruptionsOf);
  const interrupts = (what: Disruption["interrupts"]): boolean => disruptions.some((one) => one.interrupts === what);
  if (interrupts("all")) return "The API is down until the restore is done. Pods keep running.";
  const lone =
    controlPlanes.length === 1
      ? `${controlPlanes[0]} is the only control plane`
      : endpointOwner && `${endpointOwner} is its endpoint`;
  const reason = lone || (controlPlanes.length === 2 && hasStackedEtcd && "etcd needs both of its two members");
  if (reason && (interrupts("etcd") || (lone && interrupts("apiServer")))) return `The API pauses, since ${reason}.`;
  return reason && disruptions.some(({ isUncertain }) => isUncertain)
    ? `The API may pause, since ${reason}.`
    : "The API stays up.";
}

function wrapped(line: string): string[] {
  const rows = [""];
  for (const word of line.split(" "))
    if (rows.at(-1)!.trim() && rows.at(-1)!.length + word.length >= WIDTH) rows.push(`     ${word}`);
    else rows[rows.length - 1] += rows.at(-1) ? ` ${word}` : `  ${word}`;
  return rows;
}

export interface Summary {
  text: string;
  losesData: boolean;
}

/** Undefined if nothing changes. */
export function summarize(clusterName: string, given: PlannedChange[], topology: Topology): Summary | undefined {
  if (given.length === 0) return undefined;
  const changes = given
    .filter((change) => disruptionsOf(change).length > 0)
    .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  if (changes.length === 0)
    return { text: `Cluster "${clusterName}": only settings change, and nothing restarts.`, losesData: false };
  const disruptions = changes.flatMap(disruptionsOf);
  const lossesOf = (some: Disruption[]): string[] => unique(some.flatMap(({ loss }) => loss ?? []));
  const rollbacks = lossesOf(disruptions.filter(({ isRollback }) => isRollback));
  const erasures = lossesOf(disruptions.filter(({ isRollback }) => !isRollback));
  const steps = STAGES.flatMap((stage) => {
    const own = changes.filter(({ kind }) => stage.kinds.includes(kind));
    return own.length > 0 ? stageLine(stage, own) : [];
  });
  const lines = [
    ...rollbacks,
    ...erasures.slice(0, MOST_LOSSES),
    ...(erasures.length > MOST_LOSSES
      ? [`${erasures.length - MOST_LOSSES} more like these; the rows above name them.`]
      : []),
    ...unique(
      given.flatMap(({ actions }) => actions.flatMap((one) => (typeof one !== "string" && one.condition) || [])),
    ),
    ...steps.map((step, index) => `${index + 1}. ${step}`),
    ...(changes.some(({ kind, isNew }) => kind === "Cluster" && isNew) ? [] : [apiLine(changes, topology)]),
  ];
  return {
    text: [`Cluster "${clusterName}" will change, in this order:`, ...lines.flatMap(wrapped)].join("\n"),
    losesData: rollbacks.length + erasures.length > 0,
  };
}
