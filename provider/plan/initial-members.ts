// Which control planes of a new cluster start together with the first. The others join afterwards, one at a time.
import { isDeepStrictEqual } from "node:util";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import type { Machine } from "../config/machine";
import { type ClusterForControlPlane, type MemberSettings } from "../config/resource-inputs";
import { flagName, flagValue } from "../config/values/flags";

export interface Candidate {
  machine: Pick<Machine, "identity">;
  settings: Pick<MemberSettings, "hooks" | "files">;
}

type Components = Pick<ClusterForControlPlane, "apiServer" | "etcd">;

/** Only a join checks that a control plane can read what the others encrypt. Without that, the keys must be the program's. */
function shareKeys(first: Candidate, other: Candidate, { apiServer }: Components): boolean {
  const flag = apiServer.extraArgs.findLast((one) => flagName(one) === ENCRYPTION_FLAG);
  const { files } = first.settings;
  return !flag || (flagValue(flag) in files && isDeepStrictEqual(files, other.settings.files));
}

/** Two nodes that clash are refused by their own resources, which must find them blank. */
const clash = ({ machine: a }: Candidate, { machine: b }: Candidate): boolean =>
  (["token", "nodeName", "nodeIp"] as const).some((key) => a.identity[key] === b.identity[key]);

export function startingTogether<T extends Candidate>(first: T, others: T[], cluster: Components): T[] {
  // A start that fails is erased and repeated, which cannot be done to etcd data that is not all in its data folder.
  if (cluster.etcd.external || cluster.etcd.extraArgs.some((flag) => flagName(flag) === "wal-dir")) return [];
  return others.filter(
    (other) =>
      // The hook of a later control plane may count on a cluster that runs.
      Object.keys(other.settings.hooks.beforeJoin ?? {}).length === 0 &&
      shareKeys(first, other, cluster) &&
      ![first, ...others].some((one) => one !== other && clash(one, other)),
  );
}
