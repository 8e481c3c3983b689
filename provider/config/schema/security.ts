// The arguments for Pod Security, single sign-on and a company's CA.
import { X509Certificate } from "node:crypto";
import { certificatesIn } from "../values/credentials";
import { hasUnknown } from "../values/unknown";
import { dict, list, object, oneOf } from "./builders";
import { checked, credential, dnsName, pem, text, url, word } from "./values";
import type { z } from "zod";

const level = oneOf(["privileged", "baseline", "restricted"]);
export const podSecurity = object({ enforce: level, warn: level, exemptNamespaces: list(dnsName) });

export const profileExceptions = dict(
  checked((id) => /^\d+(\.\d+){1,2}$/.test(id), 'is not the id of a control, such as "1.2.15".'),
  word,
);

function areCertificates(given: string): boolean {
  try {
    return certificatesIn(given).map((one) => new X509Certificate(one)).length > 0;
  } catch {
    return false;
  }
}
const certificates = pem("CERTIFICATE").refine(
  areCertificates,
  "holds a certificate that cannot be read. Copy it again.",
);

const issuer = object(
  {
    usernameClaim: word,
    groupsClaim: word,
    prefix: text.refine(
      (given) => !given.startsWith("system:"),
      "must not start with system:, which is Kubernetes' own.",
    ),
    caCertificate: certificates,
  },
  {
    issuer: url("https").refine(
      (given) => !/[?#]|^https:\/\/[^/]*@|\/\.well-known\//.test(given),
      "must be the URL in the tokens' iss claim, with no login, query, fragment or /.well-known.",
    ),
    audiences: list(word).min(1, "is empty. Give the client id of your tokens."),
  },
);
export type Issuer = z.output<typeof issuer>;

const areDistinct = (values: unknown[]): boolean => new Set(values).size === values.length;

export const oidc = list(issuer)
  .max(64, "has over 64 issuers, which is Kubernetes' limit.")
  .refine(
    (all) => hasUnknown(all) || areDistinct(all.map((one) => one.issuer)),
    "has one issuer twice. Merge their audiences.",
  )
  .refine(
    (all) => hasUnknown(all) || all.filter(({ prefix }) => prefix == null).length < 2,
    "has several issuers with no prefix, so one could name another's users. Give each a prefix.",
  );

export const authority = object({ chain: certificates }, { certificate: certificates, privateKey: credential });
export type Authority = z.output<typeof authority>;
