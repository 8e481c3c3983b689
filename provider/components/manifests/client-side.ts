// kubectl's client-side apply, for an object that the server's apply refuses. It clears a default that a new value rules out, and
// takes a list in which a name repeats.
import { stringify } from "lossless-json";
import { despiteAdmission } from "../../clients/admission";
import { type KubectlResult, tryKubectl } from "../../clients/kubectl";
import type { Api } from "../../clients/kubernetes";
import { type KubeObject, objectName } from "../../config/values/manifests";
import { isBag, pick } from "../../config/values/objects";
import { managedPart } from "../../plan/managed-fields";
import { managerOf } from "../../plan/manifests";
import { lines, sh } from "../../scripts/script";
import { parseJson } from "../../stored/json";
import { type LiveObject, liveObject } from "./owners";

export const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

/** Such an object stays with kubectl, also under another Addon, since a server-side apply would never remove a field that kubectl has set. */
export const isAppliedOnClient = (live: LiveObject | undefined): boolean =>
  !!live?.metadata.managedFields.some(
    ({ manager, operation }) => manager.startsWith(managerOf("")) && operation === "Update",
  );

/** What `managers` have applied on the server, which a run that has failed may have taken past the state. */
export function appliedBy(live: LiveObject, managers: string[]): KubeObject | undefined {
  const sets = live.metadata.managedFields
    .filter(({ manager, operation }) => operation === "Apply" && managers.includes(manager))
    .map(({ fieldsV1 }) => fieldsV1)
    .filter(isBag);
  if (sets.length === 0) return undefined;
  const part = managedPart(live, sets) as Partial<KubeObject>;
  const metadata = { ...part.metadata, ...pick(live.metadata as KubeObject["metadata"], ["name", "namespace"]) };
  return { ...part, apiVersion: live.apiVersion, kind: live.kind, metadata };
}

interface ClientApply {
  manager: string;
  path: string;
  body: KubeObject;
  /** What was applied on the server last, from which kubectl learns of the fields to remove. */
  previous?: KubeObject;
  isDryRun?: boolean;
}

/** Returns the object as it then is. */
export async function applyOnClient(
  api: Api,
  { manager, path, body, previous, isDryRun }: ClientApply,
): Promise<LiveObject | undefined> {
  const script = lines([
    previous &&
      sh`printf %s ${stringify(previous)!} | kubectl apply set-last-applied --create-annotation -f - >/dev/null`,
    sh`printf %s ${stringify(body)!} | kubectl apply --field-manager ${manager} --dry-run=${isDryRun ? "server" : "none"} -o json -f -`,
  ]);
  const send = (): Promise<KubectlResult> => tryKubectl(api, `apply ${objectName(body)}`, script);
  const first = await send();
  const last = isDryRun ? first : await despiteAdmission(api, { path, owner: manager }, first, send);
  if (last.error) throw last.error;
  return parseJson(liveObject, last.stdout);
}
