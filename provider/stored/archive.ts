// The layout of a backup archive.
import valid from "semver/functions/valid";
import { z } from "zod";

export const ARCHIVE_FORMAT = 1;
export const MANIFEST = "manifest.json";
export const SNAPSHOT = "etcd.db";
export const ENCRYPTION = "encryption.yaml";
/** What the static pods were made from. */
export const POD_RECORD = "pods.json";
/** The CAs and the service account key pair, which a new control plane cannot generate for itself. */
export const AUTHORITIES = [
  ...["ca", "front-proxy-ca", "etcd/ca"].flatMap((name) => [`${name}.crt`, `${name}.key`]),
  ...["sa.key", "sa.pub"],
];

/** No part of a path starts with a dot. scripts/backup.sh archives only such paths. */
export const SAFE_PATH = "^([A-Za-z0-9_][A-Za-z0-9_.@+-]*/)*[A-Za-z0-9_][A-Za-z0-9_.@+-]*$";
export const manifestSchema = z.object({
  clusterId: z.string(),
  kubernetesVersion: z.string().refine((version) => valid(version) !== null),
  etcdImageTag: z.string(),
  revision: z.int(),
  createdAt: z.string(),
  sha256: z.record(z.string(), z.string()),
});

export type Manifest = z.output<typeof manifestSchema>;

/** drilled.json */
export const drillSchema = z.object({ passedAt: z.string(), takenAt: z.string() });
export type Drill = z.output<typeof drillSchema>;
