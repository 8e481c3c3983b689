// Collects what a preview's resources will do, by cluster, for the summary that the Fleet prints.
import { entryOf } from "../config/values/objects";
import type { PlannedChange } from "../plan/summary";
import { perRun, type Run } from "../runtime/run";

/** The SDK sets this input in a preview. It is never stored. */
export const IS_PREVIEW = "isPreview";

interface ClusterPreview {
  /** The Cluster's, under which Pulumi shows the summary. */
  urn?: string;
  isShown?: boolean;
  /** By URN. */
  changes: Map<string, PlannedChange>;
}

const previews = perRun(() => new Map<string, ClusterPreview>());

export const previewOf = (run: Run, clusterName: string): ClusterPreview =>
  entryOf(previews(run), clusterName, () => ({ changes: new Map() }));
