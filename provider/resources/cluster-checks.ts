// What the Cluster's `check` and `diff` refuse, beyond the rules of plan/.
import { isDeepStrictEqual } from "node:util";
import { authorityProblem } from "../clients/x509";
import type { ClusterInputs, ClusterObserved } from "../config/cluster-inputs";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import { hasOwnEncryption } from "../config/profile";
import { InvalidInput } from "../config/schema/parse";
import { type ClusterSettings, internalEndpoint } from "../config/settings";
import { joinHostPort } from "../config/values/addresses";
import { omit } from "../config/values/objects";
import { hasUnknown, isUnknown, type MaybeUnknown } from "../config/values/unknown";
import { minorOf } from "../config/values/versions";
import { changedPaths } from "../plan/changes";
import { unpinnedProviderRefusal } from "./unpinned-providers";

/**
 * Refuses to create, upgrade or restore the cluster, or to change its control planes, while a control plane is paused:
 * each of these needs every control plane to take part.
 */
export function checkIsNotHeld(
  pausedNodes: Record<string, MaybeUnknown<boolean>>,
  olds: ClusterInputs | undefined,
  news: ClusterInputs,
): void {
  const paused = Object.keys(pausedNodes).find((name) => pausedNodes[name] === true);
  const shared = ({
    version,
    binaryVersion,
    endpoint,
    controlPlanes,
    restore,
    rotate,
    encryptSecrets,
  }: ClusterInputs): object => ({
    version: binaryVersion ?? version,
    emulate: !!binaryVersion,
    endpoint: hasUnknown(news.endpoint) ? undefined : endpoint,
    encryptSecrets: !!encryptSecrets,
    rotate: news.rotate && omit(rotate ?? {}, ["kubeconfig"]),
    restore: news.restore && restore?.id,
    "control planes": controlPlanes.map(({ hostId }) => hostId),
  });
  const [change] = olds && !hasUnknown(news.version) ? changedPaths(shared(olds), shared(news)) : [];
  if (paused === undefined || (olds && (news.paused || !change))) return;
  const problem = olds ? `its ${change} cannot change` : "it cannot be created";
  const fix = olds ? "Unpause that, or pause the whole cluster to hold the edit." : "Unpause it first.";
  throw new InvalidInput([`Cluster "${news.name}": ${problem} while ${news.paused ? "it" : paused} is paused. ${fix}`]);
}

/** With neither `kubeconfig.server` nor `endpoint`, the server is a control plane, and the Fleet checks that. */
export function checkProvidersArePinned([name]: string[], olds: ClusterInputs, news: ClusterInputs): void {
  if (!name || hasUnknown([news.kubeconfig, news.endpoint])) return;
  const serverOf = ({ kubeconfig, endpoint }: ClusterInputs): string | undefined =>
    kubeconfig.server ?? (endpoint && joinHostPort(internalEndpoint(endpoint)));
  if (serverOf(olds) !== serverOf(news)) throw unpinnedProviderRefusal(news.name, name);
}

/** A restore that is done is never repeated, so the run would be green with the other archive's data. */
export function checkRestoreIsNew({ name, restore }: ClusterInputs, state: ClusterInputs & ClusterObserved): void {
  const done = state.restore;
  if (!restore || restore.id !== done?.id || !state.restores?.includes(done.id) || hasUnknown(restore.from)) return;
  if (changedPaths(done.from, restore.from).length > 0)
    throw new InvalidInput([
      `Cluster "${name}": the restore "${done.id}" is done, so another restore.from would do nothing. Give restore a new id to roll the cluster back to that, or remove restore.`,
    ]);
}

/** Only `false` decrypts. Taking out the argument, or the profile that implies it, leaves Secrets encrypted. */
export const lastingEncryption = (settings: ClusterSettings, olds: ClusterInputs | undefined): boolean | undefined =>
  settings.encryptSecrets ?? ((olds?.encryptSecrets && !hasOwnEncryption(settings)) || undefined);

/**
 * Refuses a program without `encryptSecrets` that would encrypt or decrypt Secrets. `lastingEncryption` goes by the last inputs,
 * but the window may have held those back. So `begun` is needed too: the last inputs that a run began to apply.
 */
export function checkEncryptionLasts(settings: ClusterSettings, begun: ClusterInputs, news: ClusterInputs): void {
  const isEncrypted = !!begun.encryptSecrets;
  if (settings.encryptSecrets !== undefined || !!news.encryptSecrets === isEncrypted) return;
  const problem = hasOwnEncryption(settings)
    ? `Secrets are encrypted with the key of encryptSecrets, which your own --${ENCRYPTION_FLAG} lacks. Take that flag out. To use it, first decrypt them with encryptSecrets: false, in a run of its own.`
    : `the ${isEncrypted ? "decryption" : "encryption"} of Secrets still waits for the window, and the program no longer asks for it. Set encryptSecrets to ${isEncrypted} for one run to take it back, or to ${!isEncrypted} to go on with it.`;
  throw new InvalidInput([`Cluster "${news.name}": ${problem}`]);
}

export function checkAuthority(
  { name, certificates: { authority } }: ClusterInputs,
  olds: ClusterInputs | undefined,
): void {
  // One that has signed already must not fail every run once it expires.
  if (!authority || hasUnknown(authority) || isDeepStrictEqual(authority, olds?.certificates.authority)) return;
  const problem = authorityProblem(authority);
  if (problem) throw new InvalidInput([`Cluster "${name}": certificates.authority ${problem}`]);
}

/** The patch release came from a Host, which may have staged one that the cluster never got. */
export function checkEmulatedPatch(
  { emulate }: ClusterSettings,
  state: ClusterInputs,
  { name, version, binaryVersion }: ClusterInputs,
): void {
  if (!binaryVersion || isUnknown(version) || [emulate, state.version].includes(version)) return;
  if (minorOf(version) === minorOf(state.version))
    throw new InvalidInput([
      `Cluster "${name}": it runs ${state.version}, and some machines were last given ${version}. Write emulate: "${state.version}".`,
    ]);
}
