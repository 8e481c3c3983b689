// Which rotations are due, what each stage of one puts in the files, and what the preview says of it.
import { createHash, createPublicKey } from "node:crypto";
import { z } from "zod";
import type { Rotate } from "../config/schema/cluster";
import { isUnknown } from "../config/values/unknown";
import { type Replacement, type Rotation, type Stage, STAGES } from "../stored/credentials";
import { parseJson } from "../stored/json";

export const ROTATION_KINDS = ["ca", "serviceAccountKey", "encryptionKey", "kubeconfig"] as const;
export type RotationKind = (typeof ROTATION_KINDS)[number];
/** By id. "held": `keepOldCa` has stopped it before its last stage. */
export type Rotations = Record<string, "done" | "held">;

export const rotationId = (kind: RotationKind, value: string): string =>
  `${kind}-${createHash("sha256").update(value).digest("hex").slice(0, 12)}`;

export const rotationIds = (rotate: Rotate = {}): string[] =>
  ROTATION_KINDS.flatMap((kind) => (rotate[kind] ? rotationId(kind, rotate[kind]) : []));

/** A value that a preview does not know yet counts as new. */
export function dueRotations(rotate: Rotate = {}, rotations: Rotations = {}): RotationKind[] {
  if (isUnknown(rotate)) return [...ROTATION_KINDS];
  return ROTATION_KINDS.filter((kind) => {
    const progress = rotate[kind] ? rotations[rotationId(kind, rotate[kind])] : "done";
    return progress !== "done" && !(progress === "held" && rotate.keepOldCa === true);
  });
}

export const hasReached = (rotation: Rotation | undefined, stage: Stage): boolean =>
  !!rotation && STAGES.indexOf(rotation.stage) >= STAGES.indexOf(stage);

/** Of the control planes' copies of a rotation, the one that has come furthest. */
export const furthest = (copies: (Rotation | undefined)[]): Rotation | undefined =>
  STAGES.map((stage) => copies.find((copy) => copy?.stage === stage))
    .filter(Boolean)
    .at(-1);

/** What is accepted in a stage. The credential that signs comes first, since kubeadm takes the first for that. */
export const acceptedAt = ({ former, next }: Replacement, stage: Stage): string =>
  ({ trust: [former, next], reissue: [next, former], drop: [next] })[stage].map((pem) => `${pem.trim()}\n`).join("");

/** The `kid` in the header of each token that a service account key signs. */
export const keyIdOf = (publicKey: string): string =>
  createHash("sha256")
    .update(createPublicKey(publicKey).export({ type: "spki", format: "der" }))
    .digest("base64url");

const tokenPart = <T>(token: string, index: number, schema: z.ZodType<T>): T | undefined =>
  parseJson(schema, Buffer.from(token.split(".")[index] ?? "", "base64url").toString());

export const signerOf = (token: string): string | undefined => tokenPart(token, 0, z.object({ kid: z.string() }))?.kid;

/** The pod that a token is bound to. */
export const podOf = (token: string): { name: string; uid: string } | undefined =>
  tokenPart(
    token,
    1,
    z.object({ "kubernetes.io": z.object({ pod: z.object({ name: z.string(), uid: z.string() }) }) }),
  )?.["kubernetes.io"].pod;

export const ROTATION_PLANS: Record<RotationKind, string> = {
  ca: "take a backup, and replace the CAs",
  serviceAccountKey: "take a backup, and replace the service account key",
  encryptionKey: "replace the encryption key, and rewrite every Secret",
  kubeconfig: "replace the administrator's kubeconfig",
};

const CONSEQUENCES: Record<RotationKind, { restarts: string; loses: string }> = {
  ca: {
    restarts:
      "restarts the static pods up to three times, one control plane at a time, and then kubelets, kube-proxy and CoreDNS once. Other pods keep running.",
    loses:
      "Every kubeconfig and client certificate from before loses access; cluster.kubeconfig and each ClusterUser get new ones. A Kubernetes provider needs clusterIdentifier from an earlier `pulumi up`, or it replaces its resources.",
  },
  serviceAccountKey: {
    restarts:
      "restarts each API server three times, each controller manager twice, and the kubelets once. Pods keep running, and get new tokens.",
    loses:
      "Every token kept outside a pod loses access, as do copies of those that `kubectl get secrets -A --field-selector type=kubernetes.io/service-account-token` lists.",
  },
  encryptionKey: {
    restarts: "restarts each API server three times.",
    loses: "Nobody loses access. Earlier backups hold the old key, and still restore.",
  },
  kubeconfig: {
    restarts: "restarts nothing.",
    loses:
      "Every copy of cluster.kubeconfig loses access, except one for the user pulumi-admin, which only rotate.ca ends.",
  },
};

/** What a rotation will restart, and who will lose access. */
export function rotationWarning(kind: RotationKind, { keepOldCa }: Rotate): string {
  const { restarts, loses } = CONSEQUENCES[kind];
  const isHeld = keepOldCa === true && (kind === "ca" || kind === "serviceAccountKey");
  return `rotate.${kind} ${restarts} ${isHeld ? `Nobody loses access while keepOldCa is set. Afterwards: ${loses}` : loses}`;
}
