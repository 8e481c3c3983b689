// What a preview says of a restore.
import type { Restore } from "../../config/schema/backup";
import { hasUnknown } from "../../config/values/unknown";
import { describeTime, parseArchiveNames } from "../../plan/archives";

const known = (from: Restore["from"]): Restore["from"] => (hasUnknown(from) ? {} : from);

function archiveName(from: Restore["from"], takenAt?: string): string | undefined {
  const { localPath, hostPath, s3 } = known(from);
  const file = localPath ?? hostPath ?? (s3 === "latest" ? "that is the latest in the store" : s3);
  const time = takenAt ?? parseArchiveNames([file ?? ""])[0]?.takenAt;
  return file && (time ? `${file}, of ${describeTime(time)}` : file);
}

/** For a new stack. */
export function creationWarning({ from }: Restore, takenAt?: string): string {
  const name = archiveName(from, takenAt);
  return `restore is set, so the cluster is created from ${name ? `the backup ${name}` : "that backup"}, unless its control planes already run a cluster.`;
}

/** `takenAt` is the archive's time, if more than its name has been read. */
export function restoreWords({ from }: Restore, takenAt?: string): Record<"action" | "loss" | "warning", string> {
  const { survivor, s3 } = known(from);
  if (survivor) {
    const source = survivor === true ? "the newest control plane that answers" : survivor;
    return {
      action: "stop the control planes, and rebuild etcd from a survivor",
      loss: `REBUILDS etcd from the data of ${source}. A write that never reached it is lost.`,
      warning: `etcd will be rebuilt from the data of ${source}. This is refused if etcd has quorum.`,
    };
  }
  const path = archiveName(from, takenAt);
  return {
    action: "stop the control planes, and roll all data back to the backup",
    loss: `ROLLS BACK all that is stored in the cluster to ${!path || s3 === "latest" ? `the backup${path ? ` ${path}` : ""}` : path}. Every later change is lost.`,
    warning: `DATA WILL BE ROLLED BACK: all that is stored in the cluster returns to the backup${path ? ` ${path}` : ""}, and every later change is lost. The API is down meanwhile.`,
  };
}
