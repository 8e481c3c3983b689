// Pulumi skips the deletion of a node whose Cluster resource goes too, as when that is renamed. The node's Host then
// removes it, and finds the node's `drain` and `hooks` in a Secret. A node with the defaults has no such Secret.
import { createHmac } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Api } from "../clients/kubernetes";
import type { MemberContext } from "../clients/node-context";
import type { Machine } from "../config/machine";
import { nodeSettings } from "../config/node-settings";
import type { MemberSettings } from "../config/resource-inputs";
import { asJson, pick } from "../config/values/objects";
import { HostError, RERUN } from "../errors";
import { secretSchema } from "../plan/objects";
import { removalSecretName, removalSecretSchema } from "../stored/cluster-objects";
import { parseJson, shaped } from "../stored/json";

export type RemovalSettings = Pick<MemberSettings, "drain" | "hooks">;

const STAGES = ["beforeDrain", "afterDrain", "beforeUncordon", "beforeReset"] as const;
const pathOf = (machine: Machine): string =>
  `/api/v1/namespaces/kube-system/secrets/${removalSecretName(machine.identity.token)}`;

/** Hooks run as root, and others may write Secrets. A Host's id is random, and is never sent to the API. */
const signatureOf = ({ hostId }: Machine, json: string): string =>
  createHmac("sha256", hostId).update(json).digest("base64");

export const forgetRemovalSettings = ({ api, machine }: MemberContext): Promise<void> => api.delete(pathOf(machine));

export async function storeRemovalSettings(context: MemberContext, isNewNode = false): Promise<void> {
  const { api, machine, settings } = context;
  const own: RemovalSettings = asJson({ drain: settings.drain, hooks: pick(settings.hooks, STAGES) });
  if (
    isDeepStrictEqual(own, { drain: nodeSettings("worker", machine.name, { host: machine.address }).drain, hooks: {} })
  ) {
    // Read before deleting: reads still work where writes fail, as when etcd is full.
    if (!isNewNode && (await api.has(pathOf(machine)))) await forgetRemovalSettings(context);
    return;
  }
  // The run that reads the hooks has no other way to learn which of their values to mask.
  const texts = Object.values(own.hooks)
    .flatMap((hooks) => Object.values(hooks))
    .flatMap(({ run, env }) => [run, ...Object.values(env ?? {})]);
  const stored = { ...own, secrets: texts.filter((text) => api.task.run.secrets.redact(text) !== text) };
  const json = Buffer.from(JSON.stringify(stored)).toString("base64");
  const data = { json, signature: signatureOf(machine, json) };
  if (!isNewNode && isDeepStrictEqual((await api.get(pathOf(machine), secretSchema))?.data, data)) return;
  await api.apply(pathOf(machine), {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: removalSecretName(machine.identity.token) },
    data,
  });
}

/** `next` is the way on, if the Secret has hooks that the program has not signed. */
export async function readRemovalSettings(
  api: Api,
  machine: Machine,
  next: string,
): Promise<RemovalSettings | undefined> {
  const { json: encoded, signature } = (await api.get(pathOf(machine), secretSchema))?.data ?? {};
  if (encoded === undefined) return undefined;
  const stored = parseJson(
    shaped<RemovalSettings & { secrets: string[] }>(removalSecretSchema),
    Buffer.from(encoded, "base64").toString(),
  );
  if (!stored)
    throw new HostError(`The Secret ${removalSecretName(machine.identity.token)}`, {
      problem: "it is not the JSON that was written there",
      next: `Undo the edit to it, ${RERUN}`,
    });
  if (Object.keys(stored.hooks).length > 0 && signature !== signatureOf(machine, encoded))
    throw new HostError(`${machine.name} (${machine.address})`, {
      problem: `will not run the hooks in the Secret ${removalSecretName(machine.identity.token)}`,
      because: "someone has edited it, or an earlier release has written it",
      next,
    });
  for (const secret of stored.secrets) api.task.run.secrets.hide(secret);
  return pick(stored, ["drain", "hooks"]);
}
