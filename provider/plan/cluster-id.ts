// A cluster's id is the hash of its first CA. Each later CA names that hash in its subject, so the id outlives a rotation,
// and can be read from any machine or backup.
import { createHash, X509Certificate } from "node:crypto";

const SCHEME = "sha256:";

/** A certificate's hash in the form of `--discovery-token-ca-cert-hash`: SHA-256 of its public key. */
export const caHash = (pem: string): string =>
  SCHEME +
  createHash("sha256")
    .update(new X509Certificate(pem).publicKey.export({ type: "spki", format: "der" }))
    .digest("hex");

export const subjectOfCa = (commonName: string, clusterId: string): string =>
  `O=pulumi-kubeadm, OU=${clusterId.slice(SCHEME.length)}, CN=${commonName}`;

export function clusterIdOf(caPem: string): string {
  const [, hash] = /^O=pulumi-kubeadm\nOU=([\da-f]{64})$/m.exec(new X509Certificate(caPem).subject) ?? [];
  return hash ? SCHEME + hash : caHash(caPem);
}
