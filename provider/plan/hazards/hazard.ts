// A hazard is a setting, or an edit, that can break a cluster although every component starts.

/** No message quotes a setting's value, since `redact` would not recognize part of a secret. */
export interface Hazard {
  /** The setting, and what it does to the cluster. */
  problem: string;
  /** What to do instead. */
  instead: string;
  /** Replaces `instead` where the cluster may have the setting already, and undoing it is dangerous too. */
  wayOut?: string;
  /** An identifier for each thing that is sure to break. An edit that adds an identifier is refused. */
  breaks?: string[];
}

/** Rules list their hazards as `condition && hazard`. */
export const found = (...candidates: (Hazard | false | undefined)[]): Hazard[] =>
  candidates.filter((hazard) => typeof hazard === "object");

export const refusalOf = ({ problem, instead }: Hazard): string => `${problem} ${instead}`;
export const warningOf = ({ problem, instead, wayOut }: Hazard): string => `${problem} ${wayOut ?? instead}`;

/** Adding a flag to the Pulumi program looks like a change, even if the adopted cluster has always run with it. */
export const IF_ADOPTED = "If the cluster was adopted and runs with this value already, set adopt: true for this edit.";
