// Labels, annotations and taints. The Node lists which ones are ours, so that those of others are left alone.
import type { NodeSettings } from "../config/node-settings";
import type { Taint } from "../config/schema/node";
import { CONTROL_PLANE_LABEL, CONTROL_PLANE_TAINT, EXCLUSION_LABEL, type Role } from "../config/settings";
import { pick } from "../config/values/objects";
import { type OwnedMetadata, ownedMetadataSchema } from "../stored/cluster-objects";
import { parseJson } from "../stored/json";
import { MACHINE_ANNOTATION, OWNED_ANNOTATION, POOL_ANNOTATION } from "../stored/names";
import type { KubeNode } from "./objects";

export type NodeMetadata = Pick<NodeSettings, "labels" | "annotations" | "taints">;
type Patch = Record<string, string | null>;

const NOTHING: OwnedMetadata = { labels: [], annotations: [], taints: [] };

const taintName = ({ key, effect }: Taint): string => `${key}:${effect}`;

/** Before our first change, what kubeadm set counts as ours. */
function ownedBy(node: KubeNode, role: Role): OwnedMetadata {
  const listed = node.metadata.annotations?.[OWNED_ANNOTATION];
  if (listed) return parseJson(ownedMetadataSchema, listed) ?? NOTHING;
  if (role === "worker") return NOTHING;
  return { labels: [EXCLUSION_LABEL], annotations: [], taints: [taintName(CONTROL_PLANE_TAINT)] };
}

function mapPatch(wanted: Record<string, string>, owned: string[], live: Record<string, string> = {}): Patch {
  const removed = owned.filter((key) => !Object.hasOwn(wanted, key) && Object.hasOwn(live, key));
  const set = Object.entries(wanted).filter(([key, value]) => live[key] !== value);
  return Object.fromEntries<string | null>([...removed.map((key) => [key, null] as const), ...set]);
}

const isSameTaint = (a: Taint, b: Taint): boolean =>
  taintName(a) === taintName(b) && (a.value ?? "") === (b.value ?? "");

/** Marks an adopted Node as ours. Only labels, annotations and taints that already match the program become ours. */
export function adoptionPatch(
  node: KubeNode,
  role: Role,
  token: string,
  wanted: NodeMetadata & { pool?: string },
): object {
  const { metadata, spec } = node;
  const shared = (values: Record<string, string>, live: Record<string, string> = {}): Record<string, string> =>
    Object.fromEntries(Object.entries(values).filter(([key, value]) => live[key] === value));
  const present = {
    pool: wanted.pool,
    labels: shared(wanted.labels, metadata.labels),
    annotations: shared(wanted.annotations, metadata.annotations),
    taints: wanted.taints.filter((taint) => spec.taints?.some((live) => isSameTaint(taint, live))),
  };
  return metadataChange(node, role, token, present, NOTHING).patch;
}

/** A JSON merge patch that brings the Node to `wanted`, and what it changes in words. */
export function metadataChange(
  node: KubeNode,
  role: Role,
  token: string,
  wanted: NodeMetadata & { pool?: string },
  owned = ownedBy(node, role),
): { differences: string[]; patch: object } {
  const nowOwned: OwnedMetadata = {
    labels: Object.keys(wanted.labels).sort(),
    annotations: Object.keys(wanted.annotations).sort(),
    taints: wanted.taints.map(taintName).sort(),
  };
  const ofRole: Record<string, string> = role === "controlPlane" ? { [CONTROL_PLANE_LABEL]: "" } : {};
  const labels = mapPatch({ ...ofRole, ...wanted.labels }, owned.labels, node.metadata.labels);
  const marks = {
    [OWNED_ANNOTATION]: JSON.stringify(nowOwned),
    [MACHINE_ANNOTATION]: token,
    ...(wanted.pool !== undefined && { [POOL_ANNOTATION]: wanted.pool }),
  };
  const annotations = mapPatch(
    { ...wanted.annotations, ...marks },
    [...owned.annotations, POOL_ANNOTATION],
    node.metadata.annotations,
  );

  const live = node.spec.taints ?? [];
  const others = live.filter((taint) => ![...owned.taints, ...nowOwned.taints].includes(taintName(taint)));
  const taints = [...others, ...wanted.taints];
  const lacking = (list: Taint[], from: Taint[]): Taint[] => list.filter((a) => !from.some((b) => isSameTaint(a, b)));
  const changedTaints = new Set([...lacking(taints, live), ...lacking(live, taints)].map(taintName));

  return {
    differences: [
      ...Object.keys(labels).map((key) => `label ${key}`),
      ...Object.keys(annotations).map((key) => `annotation ${key}`),
      ...[...changedTaints].map((name) => `taint ${name}`),
    ],
    patch: {
      // A merge patch replaces all taints, so resourceVersion guards against a concurrent write.
      metadata: { labels, annotations, ...pick(node.metadata, changedTaints.size > 0 ? ["resourceVersion"] : ["uid"]) },
      spec: changedTaints.size > 0 ? { taints } : {},
    },
  };
}
