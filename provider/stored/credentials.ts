// What control planes share beside kubeadm's own keys. It lies in the PKI folder, so backups hold it and a reset erases it.
import { z } from "zod";
import { strings } from "./json";
import { PKI_DIR } from "./paths";

export const CREDENTIAL_RECORD_FILE = `${PKI_DIR}/pulumi-kubeadm.json`;
/** The EncryptionConfiguration of `encryptSecrets`. */
export const ENCRYPTION_FILE = `${PKI_DIR}/pulumi-kubeadm-encryption.yaml`;
/** The CA that signs, while ca.crt holds two. The controller manager takes a file with only one. */
export const SIGNING_CA_FILE = `${PKI_DIR}/signing-ca.crt`;
/** Each later CA, as signed by the one before. With these, a pod that started before a rotation trusts the API server. */
export const CROSS_SIGNED_FILE = `${PKI_DIR}/cross-signed-ca.crt`;

/** Ends the first part of CROSS_SIGNED_FILE, if that is the chain of `certificates.authority`. OpenSSL follows the first issuer that it finds. */
export const END_OF_AUTHORITY = "# End of certificates.authority\n";

/** The stages of a rotation: accept the new credential too, use it, and stop accepting the old. */
export const STAGES = ["trust", "reissue", "drop"] as const;
export type Stage = (typeof STAGES)[number];

/** As PEM. `former` and `next` are certificates or public keys, and `key` is the private key of `next`. */
const replacement = z.object({ former: z.string(), next: z.string(), key: z.string() });
export type Replacement = z.output<typeof replacement>;

const rotation = z.object({
  id: z.string(),
  /** The last stage that this control plane has finished. */
  stage: z.enum(STAGES),
  /** By the files' name in the PKI folder, such as "etcd/ca" or "sa". */
  replacements: z.record(z.string(), replacement),
  /** The new content of CROSS_SIGNED_FILE. */
  crossSigned: z.string().optional(),
});
export type Rotation = z.output<typeof rotation>;

export const credentialRecordSchema = z.looseObject({
  /** The ids of the rotations that are done. */
  rotated: strings.optional(),
  /** Rotations that have begun. */
  ca: rotation.optional(),
  serviceAccountKey: rotation.optional(),
  /** True while the API server uses ENCRYPTION_FILE. False afterwards, when an adopted flag must not come back. */
  isEncrypting: z.boolean().optional(),
  /** Its etcd may still hold Secrets as they were before they were encrypted. */
  hasPlainCopies: z.boolean().optional(),
  /** The API server verifies kubelets' certificates. */
  verifiesKubelets: z.boolean().optional(),
  /** The names of the administrators and ClusterUsers whose access has been ended. No run binds them again. */
  revoked: strings.optional(),
  /** Of "coreDns" and "kubeProxy": those that a run has removed. One that is missing otherwise was never ours to install. */
  removedAddons: strings.optional(),
  /** As "host:port": where the latest move of the endpoint has led. */
  endpoint: z.string().optional(),
});
export type CredentialRecord = z.output<typeof credentialRecordSchema>;

/** On each binding that we make for an administrator or a ClusterUser: the user's name. */
export const USER_LABEL = "pulumi-kubeadm/user";
export const ADMIN_PREFIX = "pulumi-admin-";

/** A ConfigMap in kube-system. Under "names", it lists what the node's serving certificate may name, one to a line. */
export const servingNamesObject = (nodeName: string): string => `pulumi-kubeadm-names-${nodeName}`;
