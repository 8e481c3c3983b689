// Edits after which the API server rejects the service account tokens that pods hold.
import { valuesOf } from "../../config/values/flags";
import { found, type Hazard, IF_ADOPTED } from "./hazard";
import { flagIn, listOf, type Setup } from "./setup";

const ISSUER = "service-account-issuer";
const AUDIENCES = "api-audiences";
const ONCE_RENEWED = "only after every pod has a new token, which a day or a restart of all pods ensures";

interface Accepted {
  /** New tokens name the first issuer. */
  issuers: string[];
  /** New tokens carry every audience. */
  audiences: string[];
}

function acceptedBy({ flags: { apiServer } }: Setup, defaultIssuer: string): Accepted | undefined {
  if (!apiServer) return undefined;
  const [given, audiences] = [valuesOf(apiServer, ISSUER), listOf(apiServer, AUDIENCES)];
  const issuers = given.length > 0 ? given : [defaultIssuer];
  return { issuers, audiences: audiences.length > 0 ? audiences : issuers };
}

export function tokenEditHazards(before: Setup, after: Setup): Hazard[] {
  if (!after.networking) return [];
  const defaultIssuer = `https://kubernetes.default.svc.${after.networking.dnsDomain}`;
  const [was, now] = [acceptedBy(before, defaultIssuer), acceptedBy(after, defaultIssuer)];
  if (!was || !now) return [];
  const lostIssuers = was.issuers.filter((issuer) => !now.issuers.includes(issuer));
  const lostAudiences = was.audiences.filter((audience) => !now.audiences.includes(audience));

  if (lostIssuers.some((issuer) => issuer === was.issuers[0])) {
    const steps = `List the new issuer after the old one and run \`pulumi up\`; then put it first. Drop the old one ${ONCE_RENEWED}. With no flag, the issuer is ${defaultIssuer}.`;
    const problem = `${flagIn("apiServer", ISSUER)} drops the issuer that signs today's tokens, so every pod's token would be rejected.`;
    return [{ problem, instead: `${steps} ${IF_ADOPTED}`, wayOut: steps, breaks: [ISSUER] }];
  }
  if (lostAudiences.length === was.audiences.length) {
    const steps = `List the old audiences beside the new, and drop them ${ONCE_RENEWED}. With no flag, the audiences are the issuers, by default ${defaultIssuer}.`;
    const problem = `${flagIn("apiServer", AUDIENCES)} keeps none of the audiences of today's tokens, so every pod's token would be rejected.`;
    return [{ problem, instead: `${steps} ${IF_ADOPTED}`, wayOut: steps, breaks: [AUDIENCES] }];
  }
  const [name, what] = lostIssuers.length > 0 ? [ISSUER, "issuer"] : [AUDIENCES, "audience"];
  return found(
    lostIssuers.length + lostAudiences.length > 0 && {
      problem: `${flagIn("apiServer", name)} drops an ${what}, so older tokens that depend on it are rejected.`,
      instead: `Drop it ${ONCE_RENEWED}.`,
    },
  );
}
