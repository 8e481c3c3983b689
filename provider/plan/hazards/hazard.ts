// A hazard is a setting, or an edit, that can break a cluster although every component starts.

/** No text quotes a setting's value, since part of a secret would get past `redact`. */
export interface Hazard {
  /** The setting, and what it does to the cluster. */
  problem: string;
  /** The safe way. */
  instead: string;
  /** Replaces `instead` where the cluster may have the setting already, and undoing it is dangerous too. */
  wayOut?: string;
  /** A name for each thing that is sure to break. An edit that adds a name is refused. */
  breaks?: string[];
}

/** Rules list their hazards as `condition && hazard`. */
export const found = (...candidates: (Hazard | false | undefined)[]): Hazard[] =>
  candidates.filter((hazard) => typeof hazard === "object");

export const refusalOf = ({ problem, instead }: Hazard): string => `${problem} ${instead}`;
export const warningOf = ({ problem, instead, wayOut }: Hazard): string => `${problem} ${wayOut ?? instead}`;

/** Naming a flag that an adopted cluster has always had looks like an edit. */
export const IF_ADOPTED = "If the cluster was adopted and runs with this value already, set adopt: true for this edit.";
