// Which control planes of a new cluster start together with the first. The others join afterwards, one at a time.
import { isDeepStrictEqual } from "node:util";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import type { MemberSettings } from "../config/resource-inputs";
import { flagName, type Flags } from "../config/values/flags";

type Candidate = Pick<MemberSettings, "hooks" | "files">;

export function mayStartTogether(first: Candidate, other: Candidate, apiServerFlags: Flags): boolean {
  // The hook of a later control plane may count on a cluster that runs.
  if (Object.keys(other.hooks.beforeJoin ?? {}).length > 0) return false;
  // Only a join checks that a control plane can read what its peers encrypt.
  return !apiServerFlags.map(flagName).includes(ENCRYPTION_FLAG) || isDeepStrictEqual(first.files, other.files);
}
