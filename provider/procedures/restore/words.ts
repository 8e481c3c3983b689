// What a preview says of a restore.
import type { Restore } from "../../config/schema/backup";
import { hasUnknown } from "../../config/values/unknown";

export function restoreWords({ from }: Restore): Record<"action" | "loss" | "warning", string> {
  const { survivor, localPath, hostPath } = hasUnknown(from) ? ({} as Restore["from"]) : from;
  if (survivor) {
    const source = survivor === true ? "the newest control plane that answers" : survivor;
    return {
      action: "stop the control planes, and rebuild etcd from a survivor",
      loss: `REBUILDS etcd from the data of ${source}. A write that never reached it is lost.`,
      warning: `etcd will be rebuilt from the data of ${source}. This is refused if etcd has quorum.`,
    };
  }
  const path = localPath ?? hostPath;
  return {
    action: "stop the control planes, and roll all data back to the backup",
    loss: `ROLLS BACK all that is stored in the cluster to ${path ?? "the backup"}. Every later change is lost.`,
    warning: `DATA WILL BE ROLLED BACK: all that is stored in the cluster returns to the backup${path ? ` ${path}` : ""}, and every later change is lost. The API is down meanwhile.`,
  };
}
