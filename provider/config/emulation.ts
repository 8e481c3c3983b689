// `emulate`. The cluster stays at the release that it runs, and only three static pods get the programs of `version`.
import valid from "semver/functions/valid";
import rsort from "semver/functions/rsort";
import type { ClusterSettings } from "./settings";
import { areKnownFlags, flagName } from "./values/flags";
import { valueAt } from "./values/objects";
import { hasUnknown } from "./values/unknown";
import { minorOf, OLDEST_MINOR } from "./values/versions";

const EMULATION_FLAG = "emulated-version";
export const EMULATING_PODS = ["apiServer", "controllerManager", "scheduler"] as const;

type Asked = Pick<ClusterSettings, "version" | "emulate" | "upgradeVia">;

const emulatedMinor = (emulate: string): number => Number(emulate.split(".")[1]);

/** `emulate` may stay in a program whose `version` has been put back, and then does nothing. */
export const isEmulating = ({ version, emulate }: Asked): boolean =>
  !!emulate && (hasUnknown([version, emulate]) || emulatedMinor(emulate) < minorOf(version));

export function emulationConflicts(settings: ClusterSettings): (string | false)[] {
  const { version, emulate } = settings;
  if (!emulate || !version || hasUnknown([version, emulate])) return [];
  const hasOwnFlag = (component: (typeof EMULATING_PODS)[number]): boolean => {
    const flags = valueAt(settings, [component, "extraArgs"]);
    return areKnownFlags(flags) && flags.some((flag) => flagName(flag) === EMULATION_FLAG);
  };
  const minor = emulatedMinor(emulate);
  return [
    minor < OLDEST_MINOR
      ? `emulate ${emulate} is not supported. Take it out.`
      : ![minorOf(version), minorOf(version) - 1].includes(minor) &&
        `emulate is ${emulate}, and ${version} can act only as the minor release before it. Write "1.${minorOf(version) - 1}", or take it out.`,
    EMULATING_PODS.some(hasOwnFlag) && `emulate sets --${EMULATION_FLAG}. Remove that flag from extraArgs.`,
  ];
}

/** The patch release that the cluster stays at, if the program or one of `known` says which. */
export function emulatedRelease(
  { emulate = "", upgradeVia = [] }: Asked,
  known: (string | undefined)[],
): string | undefined {
  const candidates = [emulate, ...known, ...(hasUnknown(upgradeVia) ? [] : rsort([...upgradeVia]))];
  return candidates.find((one) => !!one && valid(one) && minorOf(one) === emulatedMinor(emulate));
}

export const unknownPatchRefusal = (emulate: string): string =>
  `emulate must say which patch release of ${emulate} the nodes run, since a new machine cannot know that. Write it in full, as in "${emulate}.3". A new cluster needs no emulate.`;

/** Kubernetes takes only the minor release. */
export const emulationFlag = (version: string): string => `--${EMULATION_FLAG}=1.${minorOf(version)}`;

export const withTag = (image: string, version: string): string => image.replace(/:[^:/]*$/, `:v${version}`);
