// What each control plane knows of a restore that has not ended.
import { z } from "zod";
import { strings } from "./json";

export const restoreRecordSchema = z.object({
  id: z.string(),
  /** The program's `restore.from`. */
  from: z
    .object({
      hostPath: z.string(),
      node: z.string(),
      localPath: z.string(),
      s3: z.string(),
      survivor: z.union([z.literal(true), z.string()]),
    })
    .partial(),
  /** The tokens of the machines that take part. */
  machines: strings,
  /** The folder, in etcd's own, that gets the data from before. Unset if that data is no cluster to go back to. */
  formerData: z.string().optional(),
  /** The Cluster's own update has ended. The nodes, the network, the users and the Addons have yet to follow. */
  isClusterDone: z.boolean().optional(),
});
export type RestoreRecord = z.output<typeof restoreRecordSchema>;
