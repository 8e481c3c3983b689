// Makes the keys and certificates that kubeadm cannot. The library is slow to load, so only what signs loads it.
import {
  createPrivateKey,
  createPublicKey,
  generateKeyPair,
  type KeyObject,
  webcrypto,
  X509Certificate,
} from "node:crypto";
import { isIP } from "node:net";
import { promisify } from "node:util";
import type * as X509 from "@peculiar/x509";
import type { Authority } from "../config/schema/security";
import { certificatesIn } from "../config/values/credentials";

// eslint-disable-next-line @typescript-eslint/no-require-imports
const library = (): typeof X509 => require("@peculiar/x509") as typeof X509;
const generate = promisify(generateKeyPair);
/** Machines' clocks may differ by this much. */
const BACKDATING_MS = 5 * 60_000;
const WEB_CURVES: Record<string, string> = { prime256v1: "P-256", secp384r1: "P-384", secp521r1: "P-521" };

/** As PEM. */
export interface KeyPair {
  certificate: string;
  key: string;
}

/** A private key of the same type and size as `model`, in the form that kubeadm writes. */
export async function keyLike(model: string): Promise<string> {
  const { namedCurve, modulusLength = 2048 } = createPublicKey(model).asymmetricKeyDetails ?? {};
  const { privateKey } = await (namedCurve ? generate("ec", { namedCurve }) : generate("rsa", { modulusLength }));
  return privateKey.export({ type: namedCurve ? "sec1" : "pkcs1", format: "pem" }).toString();
}

export const publicKeyOf = (key: string): string =>
  createPublicKey(key).export({ type: "spki", format: "pem" }).toString();

export const isIssuedBy = (certificate: string, ca: string): boolean =>
  new X509Certificate(certificate).verify(new X509Certificate(ca).publicKey);

/** A CA with a path length of 0 cannot vouch for another CA. */
export const maySignCas = (ca: string): boolean =>
  new (library().X509Certificate)(ca).getExtension(library().BasicConstraintsExtension)?.pathLength !== 0;

function algorithmOf({
  asymmetricKeyDetails: { namedCurve } = {},
}: KeyObject): webcrypto.RsaHashedImportParams & { namedCurve?: string } {
  return namedCurve
    ? { name: "ECDSA", namedCurve: WEB_CURVES[namedCurve], hash: "SHA-256" }
    : { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };
}

interface Request {
  subject: string | X509.Name;
  key: string;
  validityMs: number;
  extensions: X509.Extension[];
  /** By default, a hash of the key. */
  keyId?: string;
}

/** Without an `issuer`, the certificate signs itself. */
async function sign({ subject, key, validityMs, extensions, keyId }: Request, issuer?: KeyPair): Promise<string> {
  const x509 = library();
  const signer = createPrivateKey(issuer?.key ?? key);
  const signingAlgorithm = algorithmOf(signer);
  const publicKey = new x509.PublicKey(publicKeyOf(key));
  const parent = issuer && new x509.X509Certificate(issuer.certificate);
  const parentKeyId = parent?.getExtension(x509.SubjectKeyIdentifierExtension)?.keyId;
  const made = await x509.X509CertificateGenerator.create({
    subject,
    issuer: parent?.subjectName ?? subject,
    notBefore: new Date(Date.now() - BACKDATING_MS),
    notAfter: new Date(Date.now() + validityMs),
    publicKey,
    signingAlgorithm,
    signingKey: await webcrypto.subtle.importKey(
      "pkcs8",
      signer.export({ type: "pkcs8", format: "der" }),
      signingAlgorithm,
      false,
      ["sign"],
    ),
    extensions: [
      ...extensions,
      keyId
        ? new x509.SubjectKeyIdentifierExtension(keyId)
        : await x509.SubjectKeyIdentifierExtension.create(publicKey),
      ...(parentKeyId ? [new x509.AuthorityKeyIdentifierExtension(parentKeyId)] : []),
    ],
  });
  return `${made.toString("pem")}\n`;
}

function caExtensions(pathLength?: number): X509.Extension[] {
  const { BasicConstraintsExtension, KeyUsageFlags, KeyUsagesExtension } = library();
  const usages = KeyUsageFlags.keyCertSign | KeyUsageFlags.digitalSignature;
  return [new BasicConstraintsExtension(true, pathLength, true), new KeyUsagesExtension(usages, true)];
}

/** A CA's certificate for `key`. With an `issuer`, it is cross-signed. */
export const caCertificate = (subject: string, key: string, validityMs: number, issuer?: KeyPair): Promise<string> =>
  sign({ subject, key, validityMs, extensions: caExtensions() }, issuer);

/** `ca` as `issuer` would have issued it, until either of them ends. It vouches only for servers, and for no further CA. */
export function crossSigned(ca: string, issuer: KeyPair): Promise<string> {
  const x509 = library();
  const [own, parent] = [new x509.X509Certificate(ca), new x509.X509Certificate(issuer.certificate)];
  const validityMs = Math.min(own.notAfter.getTime(), parent.notAfter.getTime()) - Date.now();
  const keyId = own.getExtension(x509.SubjectKeyIdentifierExtension)?.keyId;
  const extensions = [...caExtensions(0), new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth])];
  return sign({ subject: own.subjectName, key: ca, validityMs, extensions, keyId }, issuer);
}

/** The authority's own certificate, and then those towards the root. */
export const issuersOf = ({ certificate, chain }: Authority): string[] => certificatesIn(certificate + (chain ?? ""));

function keyProblem(certificate: string, key: string): string | undefined {
  try {
    const own = createPrivateKey(key);
    if (!new X509Certificate(certificate).checkPrivateKey(own))
      return "has a privateKey that is not that of its certificate. Give the two that belong together.";
    return ["rsa", "ec"].includes(own.asymmetricKeyType!)
      ? undefined
      : "has a key that is neither RSA nor ECDSA. Use another CA.";
  } catch {
    return "has a privateKey that cannot be read. Give the text of a PEM key with no passphrase.";
  }
}

/** Why clients would not accept a CA that this one has signed, worded to follow its name. A key in the environment is not read. */
export function authorityProblem(authority: Authority): string | undefined {
  const { certificate, privateKey } = authority;
  const x509 = library();
  const all = issuersOf(authority);
  const ask = "Ask for a CA that may sign one more.";
  const problems = all.map((pem, depth) => {
    const one = new x509.X509Certificate(pem);
    const { ca = false, pathLength = Infinity } = one.getExtension(x509.BasicConstraintsExtension) ?? {};
    const { usages = x509.KeyUsageFlags.keyCertSign } = one.getExtension(x509.KeyUsagesExtension) ?? {};
    if (!ca || !(usages & x509.KeyUsageFlags.keyCertSign))
      return `has "${one.subject}", which may not sign certificates. ${ask}`;
    if (pathLength <= depth)
      return `has "${one.subject}", whose path length of ${pathLength} leaves no room for the cluster's CA. ${ask}`;
    if (one.notAfter.getTime() < Date.now()) return `has "${one.subject}", which has expired. Give its successor.`;
    const next = all[depth + 1];
    return next && !isIssuedBy(pem, next)
      ? `has a chain in which the issuer of "${one.subject}" does not come next. Put it in order, towards the root.`
      : undefined;
  });
  return problems.find(Boolean) ?? (typeof privateKey === "string" ? keyProblem(certificate, privateKey) : undefined);
}

/** A kubelet's client certificate, or with `names` its serving certificate. */
export async function kubeletKeyPair(
  nodeName: string,
  validityMs: number,
  issuer: KeyPair,
  names?: string[],
): Promise<KeyPair> {
  const x509 = library();
  const { privateKey } = await generate("ec", { namedCurve: "prime256v1" });
  const key = privateKey.export({ type: "sec1", format: "pem" }).toString();
  const extensions = [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension([names ? x509.ExtendedKeyUsage.serverAuth : x509.ExtendedKeyUsage.clientAuth]),
    ...(names
      ? [new x509.SubjectAlternativeNameExtension(names.map((value) => ({ type: isIP(value) ? "ip" : "dns", value })))]
      : []),
  ];
  const subject = `O=system:nodes, CN=system:node:${nodeName}`;
  return { key, certificate: await sign({ subject, key, validityMs, extensions }, issuer) };
}
