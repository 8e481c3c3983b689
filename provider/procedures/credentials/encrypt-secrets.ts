// Turns `encryptSecrets` on or off, and rotates its key. All three are one change: to another key, or to none.
import { isDeepStrictEqual } from "node:util";
import type { ControlPlaneMember } from "../../clients/node-context";
import { readCredentialRecord, updateCredentialRecord } from "../../components/credential-record";
import { readPods } from "../../components/static-pod-rendering";
import { ENCRYPTION_FLAG } from "../../config/flag-rules";
import { unique } from "../../config/values/objects";
import { HostError, RERUN } from "../../errors";
import { encryptionOf } from "../../phases/encryption-keys";
import { type EncryptionRules, IDENTITY, type Key, parseEncryption } from "../../plan/encryption";
import { onEach, together } from "../../runtime/concurrency";
import { type AcrossNodes, countedOperation } from "../../runtime/operation";
import { readIfExists } from "../../runtime/reads";
import { sh } from "../../scripts/script";
import { ENCRYPTION_FILE } from "../../stored/credentials";
import { changeControlPlane } from "../control-plane-change";
import { eraseHistory } from "../etcd/defragment";
import { checkAllAreUp, checkAllTakePart, type ReachedControlPlanes, recordsOf } from "../participants";
import { encryptionFile, makeSecretKey, rewriteSecrets } from "./secret-encryption";
import { encryptsNothing, KEY_STEPS, keyToKeep, secretKeysIn, writesWith } from "./secret-keys";

type Encrypting = ControlPlaneMember & {
  /** What its API server runs with. Undefined if the file is missing or damaged. */
  rules: EncryptionRules | undefined;
  usesOwnFile: boolean;
};

interface KeyChange extends ReachedControlPlanes {
  nodes: Encrypting[];
  /** The rules of those that have any. */
  all: [EncryptionRules, ...EncryptionRules[]];
  target: Key;
}

/** A manifest that has lost our flag, or is missing, is for its own node's update to mend. */
async function readEncryption(node: ControlPlaneMember): Promise<Encrypting> {
  const { remote } = node;
  const [{ live }, { isEncrypting = false }, own] = await together(
    readPods(remote),
    readCredentialRecord(remote),
    readIfExists(remote, ENCRYPTION_FILE),
  );
  const rules = isEncrypting
    ? parseEncryption(own ?? "")
    : live.apiServer && (await encryptionOf(remote, live.apiServer)).rules;
  for (const { secret } of secretKeysIn(rules ?? [])) remote.task.run.secrets.hide(secret ?? "");
  return { ...node, rules, usesOwnFile: isEncrypting };
}

const PURPOSES = {
  read: "read with the new encryption key",
  write: "write with the new encryption key",
  drop: "drop the old encryption key",
};
const PURPOSES_WHEN_OFF = { read: "read plain Secrets", write: "write plain Secrets", drop: "drop the encryption key" };

async function takeStep(step: keyof typeof KEY_STEPS, node: Encrypting, { all, target }: KeyChange): Promise<void> {
  const rules = KEY_STEPS[step](node.rules ?? all[0], target, all);
  const isEncrypting = step !== "drop" || !encryptsNothing(rules);
  const isDone = node.usesOwnFile
    ? isEncrypting && isDeepStrictEqual(rules, node.rules)
    : target === IDENTITY && node.rules?.length === 0;
  if (isDone) return;
  await changeControlPlane(node, {
    purpose: (target === IDENTITY ? PURPOSES_WHEN_OFF : PURPOSES)[step],
    record: {
      isEncrypting,
      ...(target !== IDENTITY && all.some((one) => writesWith(one, IDENTITY)) && { hasPlainCopies: true }),
      ...(target === IDENTITY && { hasPlainCopies: undefined }),
    },
    ...(isEncrypting
      ? { files: [encryptionFile(rules)] }
      : { alters: [ENCRYPTION_FILE], apply: sh`rm -f ${ENCRYPTION_FILE}` }),
    restarts: ["apiServer"],
  });
  Object.assign(node, { rules, usesOwnFile: isEncrypting });
}

const stepOnEach = (step: keyof typeof KEY_STEPS): AcrossNodes<KeyChange, Encrypting> => ({
  nodes: ({ nodes }) => nodes,
  run: (node, change) => takeStep(step, node, change),
});

/** Some may be plain whatever the files have said, as after a restore. */
const rewriteAll = ({ api, controlPlanes }: ReachedControlPlanes, key: Key): Promise<void> =>
  rewriteSecrets(api, key, () =>
    onEach(controlPlanes, ({ remote }) =>
      updateCredentialRecord(remote, (record) => ({ ...record, hasPlainCopies: true })),
    ),
  );

const CHANGE_KEY = countedOperation<KeyChange>()
  .phase("check that every control plane takes part", (change) =>
    checkAllTakePart(change, "change how Secrets are encrypted"),
  )
  .rolling("add the key everywhere", {
    ...stepOnEach("read"),
    // Once all write with the target, an earlier run may have dropped the other keys on some.
    isDone: (_node, { nodes, target }) => nodes.every(({ rules }) => rules && writesWith(rules, target)),
  })
  .rolling("make it first everywhere", stepOnEach("write"))
  .phase("rewrite every Secret", (change) => rewriteAll(change, change.target))
  .rolling("drop the other keys", stepOnEach("drop"))
  .phase("name the resources that keep their keys", async ({ api, all }) => {
    const others = unique(all.flat().flatMap(({ resources }) => resources)).filter((name) => name !== "secrets");
    if (others.length > 0)
      await api.task.warn(
        `${api.controlPlanes.label}: ${others.join(", ")} keep the keys of the file that was taken over, which are now in ${ENCRYPTION_FILE}. Only the key of Secrets has changed.`,
      );
  });

/** Whether the control planes all run with one key of ours, and no other. */
function isSettled(nodes: Pick<Encrypting, "rules" | "usesOwnFile">[], target: Key | undefined): boolean {
  return nodes.every(
    ({ rules, usesOwnFile }) =>
      usesOwnFile && rules && target && isDeepStrictEqual(rules, KEY_STEPS.drop(rules, target)),
  );
}

const rulesOf = (nodes: Pick<Encrypting, "rules">[]): EncryptionRules[] =>
  nodes.map(({ rules }) => rules).filter((rules) => !!rules);

function usableRules({ api }: ReachedControlPlanes, nodes: Encrypting[]): KeyChange["all"] {
  const refuse = (because: string, next: string): HostError =>
    new HostError(api.controlPlanes.label, { problem: "cannot change how Secrets are encrypted", because, next });
  const [first, ...rest] = rulesOf(nodes);
  // Another control plane's copy stands in only for our own file, which is the same on all.
  const unreadable = nodes.find(
    ({ rules, usesOwnFile }) => !rules && (!usesOwnFile || !nodes.some((other) => other.usesOwnFile && other.rules)),
  );
  if (unreadable || !first)
    throw refuse(
      `the file of --${ENCRYPTION_FLAG} on ${unreadable?.remote.label} is missing or damaged`,
      `Put it back, as from encryption.yaml in a backup, ${RERUN}`,
    );
  if (nodes.some(({ rules = [] }) => secretKeysIn(rules).some(({ provider }) => "kms" in provider)))
    throw refuse(
      "they are encrypted through a KMS, which is safer than a key on the machines",
      "Set encryptSecrets: false.",
    );
  return [first, ...rest];
}

export interface EncryptionRequest {
  /** Set if a rotation is due. */
  rotationId?: string;
  /** Secrets may be stored otherwise than the files say, as after a restore or a run that was killed. */
  mayBeStale: boolean;
  /** The preview has said that etcd may pause. */
  mayDefragment: boolean;
}

/** A Secret's earlier versions stay in etcd's database and in its log, long after it is rewritten. */
async function erasePlainCopies(reached: ReachedControlPlanes): Promise<void> {
  const { api, cluster, controlPlanes } = reached;
  const records = await recordsOf(reached);
  const marked = controlPlanes.filter((_, index) => records[index]!.hasPlainCopies);
  if (marked.length === 0) return;
  checkAllAreUp(reached, "erase the plain copies of Secrets");
  const isElsewhere =
    !!cluster.etcd.external || cluster.etcd.resourceServers?.some(({ resource }) => resource === "/secrets");
  if (isElsewhere)
    await api.task.warn(
      `${api.controlPlanes.label}: your own etcd keeps plain copies of Secrets until you compact and defragment it, and its log files have turned over.`,
    );
  for (const node of marked) {
    if (!cluster.etcd.external) await eraseHistory(api, node);
    await updateCredentialRecord(node.remote, (record) => ({ ...record, hasPlainCopies: undefined }));
  }
}

export const HAS_PLAIN_COPIES = "etcd still has plain copies of Secrets";

/** Returns what is left for the next run. */
export async function encryptSecrets(
  reached: ReachedControlPlanes,
  { rotationId, mayBeStale, mayDefragment }: EncryptionRequest,
): Promise<string[]> {
  const nodes = await onEach(reached.controlPlanes, readEncryption);
  const kept = keyToKeep(rulesOf(nodes), rotationId);
  if (!isSettled(nodes, kept)) {
    const all = usableRules(reached, nodes);
    const target = kept ?? (await makeSecretKey(nodes[0]!.remote, rotationId));
    await CHANGE_KEY.run(reached.api.task, { ...reached, nodes, all, target });
  } else if (kept && (mayBeStale || rotationId)) await rewriteAll(reached, kept);
  if (!mayDefragment)
    return (await recordsOf(reached)).some(({ hasPlainCopies }) => hasPlainCopies) ? [HAS_PLAIN_COPIES] : [];
  // A failure must not hold up the rest of the run, which may be what repairs a member or gives it a larger disk.
  return erasePlainCopies(reached).then(
    () => [],
    async (error: unknown) => {
      if (!(error instanceof HostError)) throw error;
      await reached.api.task.warn(`Secrets are encrypted, but ${HAS_PLAIN_COPIES}. ${error.message}`);
      return [HAS_PLAIN_COPIES];
    },
  );
}

export async function decryptSecrets(reached: ReachedControlPlanes): Promise<void> {
  const nodes = await onEach(reached.controlPlanes, readEncryption);
  if (!nodes.some(({ usesOwnFile }) => usesOwnFile)) return;
  await CHANGE_KEY.run(reached.api.task, { ...reached, nodes, all: usableRules(reached, nodes), target: IDENTITY });
}

export const hasOneKey = (nodes: Pick<Encrypting, "rules" | "usesOwnFile">[]): boolean =>
  isSettled(nodes, keyToKeep(rulesOf(nodes), undefined));
