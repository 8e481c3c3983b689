// Keeps every encryption key that stored data may need on every control plane, whatever becomes of an edit.
import type { MemberContext } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { storedObjects } from "../clients/stored-objects";
import { isApiReady } from "../components/endpoint";
import { newRevision, podRecordFile, readPods, type RenderedPod } from "../components/static-pod-rendering";
import { restart } from "../components/static-pods";
import { writing } from "../components/user-files";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import { isSameMachine } from "../config/machine";
import { containerOf, flagValueIn, hostPathOf, withRevision } from "../config/render/static-pod";
import type { MemberSettings } from "../config/resource-inputs";
import { HostError, RERUN } from "../errors";
import {
  dropsKeys,
  type EncryptionRules,
  encryptionText,
  kmsSockets,
  neededKeyRefusal,
  parseEncryption,
  withReadKeys,
  writeKeyRefusal,
} from "../plan/encryption";
import type { NodeHost } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { readIfExists } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { transact } from "../runtime/transaction";
import { sha256 } from "../scripts/files";
import { KEY_VOLUME } from "../stored/names";
import type { Owned } from "../stored/pod-record";
import type { StaticPod } from "../stored/static-pod";
import { checkQuorum } from "./serving";

interface Encryption {
  /** The path of the EncryptionConfiguration on the machine. Unset if the API server has no flag for it. */
  hostPath?: string;
  text?: string;
  /** Undefined if the file is missing or cannot be understood. */
  rules?: EncryptionRules;
}

/** An entry of `files` is used in place of the same file on the machine. */
export async function encryptionOf(
  remote: Remote,
  apiServer: StaticPod,
  files: MemberSettings["files"] = {},
): Promise<Encryption> {
  const path = flagValueIn(apiServer, ENCRYPTION_FLAG);
  if (!path) return { rules: [] };
  const hostPath = hostPathOf(apiServer, path) ?? path;
  const text = files[hostPath]?.content ?? (await readIfExists(remote, hostPath));
  return { hostPath, text, rules: text === undefined ? undefined : parseEncryption(text) };
}

/**
 * `live` plus the encryption flag of `wanted`, unless it has its own, and with each of `paths` mounted as in `wanted`.
 */
function withKeyAccess(live: StaticPod, wanted: StaticPod, paths: string[]): { pod: StaticPod; owned: Owned } {
  const pod = withRevision(live, newRevision());
  const owned: Owned = { flags: [], volumes: [] };
  const path = flagValueIn(live, ENCRYPTION_FLAG) ?? flagValueIn(wanted, ENCRYPTION_FLAG)!;
  if (!flagValueIn(live, ENCRYPTION_FLAG)) {
    containerOf(pod).command.push(`--${ENCRYPTION_FLAG}=${path}`);
    owned.flags.push(ENCRYPTION_FLAG);
  }
  for (const mountPath of [path, ...paths].filter((one) => !hostPathOf(live, one))) {
    const name = `${KEY_VOLUME}${sha256(mountPath).slice(0, 8)}`;
    pod.spec.volumes.push({ name, hostPath: { path: hostPathOf(wanted, mountPath) ?? mountPath } });
    containerOf(pod).volumeMounts.push({ name, mountPath, readOnly: true });
    owned.volumes.push(name);
  }
  return { pod, owned };
}

/** Restarts one API server so that it reads with the new keys, and still writes with its own. That is safe to undo. */
async function addReadKeys(
  context: MemberContext,
  { remote, machine }: NodeHost,
  wantedPod: StaticPod,
  wanted: EncryptionRules,
): Promise<void> {
  const { live, record } = await readPods(remote);
  const own = live.apiServer && (await encryptionOf(remote, live.apiServer));
  // An API server without a manifest or a usable file is down, and is for its own node's update to fix.
  const rules = own?.rules && withReadKeys(own.rules, wanted);
  if (!live.apiServer || !rules) return;
  if (context.pausedControlPlanes?.includes(machine.name))
    throw remote.error("cannot learn the new encryption key", "it is paused", `Unpause it, ${RERUN}`);
  const { pod, owned } = withKeyAccess(live.apiServer, wantedPod, kmsSockets(rules));
  const path = hostPathOf(pod, flagValueIn(pod, ENCRYPTION_FLAG)!)!;
  const content = encryptionText(rules);
  const before = record?.owned.apiServer ?? { flags: [], volumes: [] };
  const apiServer = { flags: [...before.flags, ...owned.flags], volumes: [...before.volumes, ...owned.volumes] };
  await checkQuorum({ ...context, remote, machine });
  await transact(remote, "learn the new encryption key", [
    own.hostPath ? { files: [{ path, content, mode: "600" }] } : writing(path, { content }).part,
    { files: record && [podRecordFile({ ...record, owned: { ...record.owned, apiServer } })] },
    {
      ...restart(remote, { component: "apiServer", pod, live: live.apiServer }, live.apiServer),
      action: "restart kube-apiserver, to read with the new encryption key",
      files: [],
    },
  ]);
}

/** Keys that cannot be read cannot be kept. Their file may still be replaced if the API server cannot start with it. */
async function checkKeysAreUnused({ remote, machine }: NodeHost, { hostPath, text }: Encryption): Promise<void> {
  if (!text?.includes("providers") || !(await remote.test(isApiReady(machine.identity)))) return;
  throw remote.error(
    "cannot tell which encryption keys its API server uses",
    `${hostPath} cannot be read as an EncryptionConfiguration`,
    `Correct that file by hand, with every key that it had, ${RERUN}`,
  );
}

/**
 * Call before a control plane runs `pods`. Refuses to drop a key of `current` (this node, or the peer that it joins)
 * that stored data may still need. Then lets every API server read with the keys that this one will write with.
 */
export async function protectKeys(context: MemberContext, pods: RenderedPod[], current: NodeHost): Promise<void> {
  const { remote, api, settings, clusterId } = context;
  const wantedPod = pods.find(({ component }) => component === "apiServer")!.pod;
  const [wanted, { live, record }] = await together(
    encryptionOf(remote, wantedPod, settings.files),
    readPods(current.remote),
  );
  // If the API server's manifest is gone, the flags that the program last set still say where the keys are.
  const livePod = live.apiServer ?? (record?.owned.apiServer?.flags.includes(ENCRYPTION_FLAG) ? wantedPod : undefined);
  const found = livePod && (await encryptionOf(current.remote, livePod));
  if (!livePod || !found || (found.hostPath ? found.text === wanted.text : !wanted.hostPath)) return;
  if (!found.rules) return checkKeysAreUnused(current, found);
  const { rules } = wanted;
  if (!rules) {
    const because = `${wanted.hostPath} ${wanted.text === undefined ? "is missing" : "is no EncryptionConfiguration"}`;
    throw remote.error(`cannot use its --${ENCRYPTION_FLAG}`, because, `Correct it in files, ${RERUN}`);
  }
  if (dropsKeys(found.rules, rules)) {
    const refusal =
      writeKeyRefusal(found.rules, rules) ??
      neededKeyRefusal(found.rules, rules, await storedObjects(current.remote, livePod));
    if (refusal) throw new HostError(remote.label, refusal);
  }
  const { access } = api.controlPlanes;
  const others = (await probeMembers(access, api.controlPlanes.without(context.machine).machines)).filter(
    isMemberOf(clusterId),
  );
  const isMember = isSameMachine(current.machine, context.machine);
  for (const member of [...others, ...(isMember ? [context] : [])])
    await member.remote.exclusively(() => addReadKeys(context, member, wantedPod, rules));
}
