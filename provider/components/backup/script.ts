// The script that takes one backup: scripts/backup.sh, followed by a control plane's settings.
import { DEFAULT_KEEP } from "../../config/backup";
import type { Backup } from "../../config/schema/backup";
import { ETCD_PORTS, httpsUrl } from "../../config/values/addresses";
import { functionsOf, lines, PREAMBLE, type Script, sh } from "../../scripts/script";
import type { Identity } from "../../stored/machine-record";
import { storeVariables } from "./store";

/** A command that does not ask for the archive's path gets it as its last argument. */
function uploadCommand(command = ""): string {
  if (!command.trim()) return "";
  return /\$\{?(1|@|ARCHIVE)/.test(command) ? command : `${command.trimEnd()} "$1"`;
}

/** An archive's name has the cluster and the node, so that machines which share a directory prune only their own. */
export const archiveStem = (clusterId: string, nodeName: string): string =>
  `${clusterId.replace(/^.*:/, "").slice(0, 8)}-${nodeName.slice(0, 200)}`;

/** `backup` has been revealed. */
export function backupScript(
  backup: Backup & { directory: string },
  clusterId: string,
  { nodeName, nodeIp }: Identity,
): Script {
  const { directory, keep = DEFAULT_KEEP, encryptTo, s3 } = backup;

  return lines([
    PREAMBLE,
    functionsOf("backup"),
    // `backupSettingsIn` reads these settings back, up to cluster_id.
    sh`directory=${directory}`,
    sh`keep=${keep}`,
    sh`upload=${uploadCommand(backup.upload)}`,
    encryptTo && sh`recipients=${encryptTo.join(" ")}`,
    s3 && storeVariables(s3),
    sh`cluster_id=${clusterId} node_name=${nodeName}`,
    sh`etcd_url=${httpsUrl(nodeIp, ETCD_PORTS.client)} stem=${archiveStem(clusterId, nodeName)}`,
    sh`take_backup`,
  ]);
}
