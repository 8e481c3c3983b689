// Flags of etcd that lose its data, at once or at the next restart.
import { posix } from "node:path";
import { type Flags, valueOf } from "../../config/values/flags";
import { hasUnknown } from "../../config/values/unknown";
import { ETCD_DATA_DIR } from "../../stored/paths";
import { found, type Hazard } from "./hazard";
import { flagIn, isFalse, isTrue, isWithin, type Setup } from "./setup";

const flag = (name: string): string => flagIn("etcd", name);

const DEFAULT_WAL_DIR = `${ETCD_DATA_DIR}/member/wal`;
const walDirOf = (flags: Flags): string => posix.join("/", valueOf(flags, "wal-dir") || DEFAULT_WAL_DIR, ".");
const BY_RESTORE = "take a backup now, and restore it onto new control plane machines, in a program without the flag";

/** The API server stores objects of up to 1.5 MiB, which is etcd's default. */
const DEFAULT_REQUEST_BYTES = 1.5 * 2 ** 20;
const NAME_CHECKS = ["peer-cert-allowed-cn", "peer-cert-allowed-hostname", "client-cert-allowed-hostname"];

export function etcdHazards({ flags: { etcd: flags }, controlPlane }: Setup): Hazard[] {
  if (!flags) return [];
  const { dataDir = ETCD_DATA_DIR, extraVolumes = [] } = controlPlane?.etcd ?? {};
  const isLogElsewhere =
    !!valueOf(flags, "wal-dir") && !hasUnknown([dataDir, extraVolumes]) && !isWithin(walDirOf(flags), dataDir);
  const isLogMounted =
    isLogElsewhere && extraVolumes.some(({ mountPath, readOnly }) => !readOnly && isWithin(walDirOf(flags), mountPath));
  return found(
    isLogMounted && {
      problem: `${flag("wal-dir")} is outside etcd's data folder, so a backup cannot be restored onto these control planes.`,
      instead: "To give etcd a faster disk, set etcd.dataDir.",
      wayOut: `To be rid of it, ${BY_RESTORE}.`,
    },
    isLogElsewhere &&
      !isLogMounted && {
        problem: `${flag("wal-dir")} is a folder that the program does not mount from the machine, so etcd loses its write-ahead log when its container restarts, and then takes no writes.`,
        instead: "Remove it. To give etcd a faster disk, set etcd.dataDir.",
        wayOut: `If no member runs with it yet, remove it. Otherwise removing it or restarting etcd loses the log too: ${BY_RESTORE}.`,
        breaks: ["wal-dir"],
      },
    isTrue(valueOf(flags, "unsafe-no-fsync")) && {
      problem: `${flag("unsafe-no-fsync")} lets a power cut corrupt etcd's data.`,
      instead: "Remove it, unless the cluster is disposable.",
    },
    !!valueOf(flags, "config-file") && {
      problem: `${flag("config-file")} makes etcd ignore every flag, including its data folder, peers and certificates.`,
      instead: "Give each setting as a flag.",
    },
    isFalse(valueOf(flags, "strict-reconfig-check")) && {
      problem: `${flag("strict-reconfig-check")} is false, so etcd accepts a change of members that loses its quorum.`,
      instead: "Remove it.",
    },
    Number(valueOf(flags, "max-request-bytes")) < DEFAULT_REQUEST_BYTES && {
      problem: `${flag("max-request-bytes")} is below etcd's default, so large objects can no longer be written.`,
      instead: `Give ${DEFAULT_REQUEST_BYTES} or more.`,
    },
    ...NAME_CHECKS.map(
      (name) =>
        !!valueOf(flags, name) && {
          problem: `${flag(name)} shuts out certificates with other names, and kubeadm gives each member and client its own.`,
          instead: "Remove it: etcd's CA signs only for this cluster.",
        },
    ),
  );
}

/** A member that joins on a new machine has no write-ahead log to lose. */
export function etcdEditHazards(before: Setup, after: Setup, isSameMachine: boolean): Hazard[] {
  const [was, now] = [before.flags.etcd, after.flags.etcd];
  if (!was || !now || walDirOf(was) === walDirOf(now)) return [];
  const losesLog = (setup: Setup): boolean => etcdHazards(setup).some(({ breaks }) => breaks?.includes("wal-dir"));
  const isReported = !losesLog(before) && losesLog(after);
  const isMovedByHand = now.includes("!wal-dir");
  return found(
    !isReported && {
      problem: `${flag("wal-dir")} changes, so a running member would restart without its write-ahead log.`,
      instead: `Put it back. To be rid of it, ${BY_RESTORE}. If you have moved each member's log to ${DEFAULT_WAL_DIR} yourself, write { "wal-dir": null }.`,
      wayOut: "Go on only if every control plane is a new machine, or has its log in the new place.",
      breaks: isSameMachine && !isMovedByHand ? ["the place of the log"] : [],
    },
  );
}
