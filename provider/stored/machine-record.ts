// record.json: who owns a machine.
import { z } from "zod";
import { shaped, strings } from "./json";

export const RECORD_FORMAT = 1;

/** What a Host learns of its machine on first contact. */
export const identitySchema = z.object({
  /** Random, and written on the machine with its first claim. Cloned images share keys and machine ids, but not this token. */
  token: z.string(),
  hostKey: z.string(),
  /** Fingerprints of the bastions on the way to the machine, by "host:port". */
  bastionKeys: z.record(z.string(), z.string()).optional(),
  nodeName: z.string(),
  nodeIp: z.string(),
  /** In a dual-stack cluster, the machine's address of the other family, if it has one. */
  secondaryIp: z.string().optional(),
  /** Set only on a control plane whose API server is not on the default port. */
  apiPort: z.number().optional(),
});
export type Identity = z.output<typeof identitySchema>;

export const machineSchema = z.object({
  name: z.string(),
  hostId: z.string(),
  address: z.string(),
  identity: identitySchema,
});

const claimSchema = z.object({
  /** The Host's URN. A rerun of an interrupted create takes its own claim over. */
  resource: z.string(),
  hostId: z.string(),
  nodeId: z.string().optional(),
});
export type Claim = z.output<typeof claimSchema>;

const ownFields = z.object({
  format: z.number(),
  stack: z.string(),
  cluster: z.string(),
  role: z.enum(["controlPlane", "worker"]),
  token: z.string(),
  nodeName: z.string(),
  nodeIp: z.string(),
  secondaryIp: z.string().optional(),
  apiPort: z.number().optional(),
  claims: z.array(claimSchema),
  /** CNI files from before the first claim, which releasing the machine leaves. */
  keptCniFiles: strings,
  /** The machine's node has been removed, so any stack may take the machine. */
  isVacated: z.boolean().optional(),
  /** Another tool built the machine, so its containerd and its swap are left as they are. */
  builtElsewhere: z.object({ hasSwap: z.boolean() }).optional(),
  /** Hosts of stacks from which the machine was adopted. Their state may still exist, and no longer counts. */
  formerHostIds: strings.optional(),
  /** The cluster that the machine joined. A machine that trusts another CA has been taken elsewhere. */
  clusterId: z.string().optional(),
  /** On a control plane: its Cluster resource has been deleted, so its Host may reset it. */
  isClusterDeleted: z.boolean().optional(),
  /** On a control plane that has yet to join: its Host's previous machine, and whether the cluster was renamed too. */
  predecessor: machineSchema.extend({ isRenamed: z.boolean() }).optional(),
});

export interface MachineRecord extends z.output<typeof ownFields> {
  /** Present until the whole cluster has been adopted. Meanwhile nothing on the machine is restarted or reset. */
  adoption?: { previous?: MachineRecord };
  /** The record from before an adoption that ended here, for undoing it if it did not finish on the other machines. */
  adoptedFrom?: { previous?: MachineRecord };
}

const beforeAdoption = z.lazy(() => z.object({ previous: recordSchema.optional() }).optional());

/** Unrecognized fields are kept, since the record is written back. */
export const recordSchema: z.ZodType<MachineRecord> = shaped(
  ownFields.extend({ adoption: beforeAdoption, adoptedFrom: beforeAdoption }),
);

/** The layout is frozen too: a script finds "clusterId" by its indentation. */
export const recordText = (record: MachineRecord): string => `${JSON.stringify(record, null, 2)}\n`;
