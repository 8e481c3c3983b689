// The settings behind `oidc`.
import { PKI_DIR } from "../stored/paths";
import type { Layer } from "./layers";
import type { ClusterArgs } from "./schema/cluster";
import type { Issuer } from "./schema/security";
import { unique } from "./values/objects";
import { hasUnknown, UNKNOWN } from "./values/unknown";

export const AUTHENTICATION_FLAG = "authentication-config";
/** The API server mounts this whole folder, and so sees a new file with no restart. */
export const AUTHENTICATION_FILE = `${PKI_DIR}/pulumi-kubeadm-oidc.json`;

/** With an empty prefix, an issuer could otherwise put a user into system:masters. */
const NOT_OF_KUBERNETES = [
  { expression: "!user.username.startsWith('system:')", message: "a name must not start with system:" },
  {
    expression: "user.groups.all(group, !group.startsWith('system:'))",
    message: "a group must not start with system:",
  },
];

const authenticatorOf = ({ issuer, audiences, usernameClaim, groupsClaim, prefix, caCertificate }: Issuer): object => ({
  issuer: {
    url: issuer,
    audiences: unique(audiences),
    audienceMatchPolicy: "MatchAny",
    certificateAuthority: caCertificate ?? undefined,
  },
  claimMappings: {
    username: { claim: usernameClaim ?? "sub", prefix: prefix ?? "oidc:" },
    groups: { claim: groupsClaim ?? "groups", prefix: prefix ?? "oidc:" },
  },
  userValidationRules: NOT_OF_KUBERNETES,
});

export function oidcLayers({ oidc }: ClusterArgs): Layer<ClusterArgs>[] {
  if (!oidc) return [];
  const header = { apiVersion: "apiserver.config.k8s.io/v1beta1", kind: "AuthenticationConfiguration" };
  const content = hasUnknown(oidc) ? UNKNOWN : JSON.stringify({ ...header, jwt: oidc.map(authenticatorOf) }, null, 2);
  const apiServer = { extraArgs: [`--${AUTHENTICATION_FLAG}=${AUTHENTICATION_FILE}`] };
  return [{ name: "oidc", value: { apiServer, controlPlane: { files: { [AUTHENTICATION_FILE]: { content } } } } }];
}
