// The role bindings of the administrator and of each ClusterUser. A certificate cannot be revoked, so each has a name of its
// own and no group, and its access ends with its bindings.
import { randomBytes } from "node:crypto";
import { z } from "zod";
import { Api } from "../clients/kubernetes";
import type { Grant } from "../config/schema/user";
import { unique } from "../config/values/objects";
import { HostError, RERUN } from "../errors";
import { onEach } from "../runtime/concurrency";
import { sha256 } from "../scripts/files";
import { USER_LABEL } from "../stored/credentials";

const GROUP = "rbac.authorization.k8s.io";
const RBAC = `/apis/${GROUP}/v1`;
const ADMIN_ROLES: Grant[] = [{ clusterRole: "cluster-admin" }];

const bindingSchema = z.object({
  metadata: z.object({ name: z.string(), namespace: z.string().optional(), labels: z.record(z.string(), z.string()) }),
  roleRef: z.object({ name: z.string() }),
  subjects: z.array(z.object({ name: z.string() })).optional(),
});
type Binding = z.output<typeof bindingSchema>;

const SUFFIX_LENGTH = 12;

/** Never the same twice, so that a later user of the same name revives no old certificate. It fits a label. */
export const newUserName = (prefix: string): string =>
  prefix.replace(/[^\w.-]/g, "-").slice(0, 50) + randomBytes(SUFFIX_LENGTH / 2).toString("hex");

export const newClusterUserName = (resourceName: string): string => newUserName(`pulumi-user-${resourceName}-`);

const pathOf = ({ name, namespace }: { name: string; namespace?: string }): string =>
  namespace ? `${RBAC}/namespaces/${namespace}/rolebindings/${name}` : `${RBAC}/clusterrolebindings/${name}`;

/** A binding's role cannot change, so it is part of the name. */
const placeOf = (user: string, { clusterRole, namespace }: Grant): { name: string; namespace?: string } => ({
  name: `${user}-${sha256(clusterRole).slice(0, 8)}`,
  namespace,
});

async function bindingsOf(api: Api, user?: string): Promise<Binding[]> {
  const labelSelector = user ? `${USER_LABEL}=${user}` : USER_LABEL;
  const lists = await onEach(["clusterrolebindings", "rolebindings"], (kind) =>
    api.list(`${RBAC}/${kind}`, bindingSchema, { labelSelector }),
  );
  return lists.flat();
}

function bind(api: Api, user: string, grant: Grant): Promise<unknown> {
  const place = placeOf(user, grant);
  return api.apply(pathOf(place), {
    apiVersion: `${GROUP}/v1`,
    kind: grant.namespace ? "RoleBinding" : "ClusterRoleBinding",
    metadata: { ...place, labels: { [USER_LABEL]: user } },
    roleRef: { apiGroup: GROUP, kind: "ClusterRole", name: grant.clusterRole },
    subjects: [{ apiGroup: GROUP, kind: "User", name: user }],
  });
}

async function surplusBindings(api: Api, user: string, grants: Grant[]): Promise<Binding[]> {
  const wanted = grants.map((grant) => pathOf(placeOf(user, grant)));
  return (await bindingsOf(api, user)).filter(({ metadata }) => !wanted.includes(pathOf(metadata)));
}

/** As after a grant whose run was killed, and whose edit was reverted. */
export const surplusRoles = async (api: Api, user: string, grants: Grant[]): Promise<string[]> =>
  (await surplusBindings(api, user, grants)).map(
    ({ metadata, roleRef }) =>
      `${user} has ${roleRef.name} in ${metadata.namespace ?? "the whole cluster"}, which the program does not grant`,
  );

/** Takes away first, so that a grant which fails keeps no other in force. */
export async function setRoles(api: Api, user: string, grants: Grant[]): Promise<void> {
  for (const { metadata } of await surplusBindings(api, user, grants)) await api.delete(pathOf(metadata));
  for (const grant of grants) {
    if (grant.namespace && !(await api.has(`/api/v1/namespaces/${grant.namespace}`)))
      throw new HostError(api.controlPlanes.label, {
        problem: `has no namespace ${grant.namespace}`,
        next: `Create it, and have the ClusterUser depend on it, ${RERUN}`,
      });
    if (!(await api.has(`${RBAC}/clusterroles/${encodeURIComponent(grant.clusterRole)}`)))
      await api.task.warn(
        `${api.controlPlanes.label} has no ClusterRole ${grant.clusterRole}, so that grant gives nothing yet.`,
      );
    await bind(api, user, grant);
  }
}

export async function roleDrift(api: Api, user: string, grants: Grant[]): Promise<string[]> {
  const found = await bindingsOf(api, user);
  const isBound = (grant: Grant): boolean =>
    found.some(
      ({ metadata, subjects = [] }) =>
        pathOf(metadata) === pathOf(placeOf(user, grant)) && subjects.map(({ name }) => name).join() === user,
    );
  return grants
    .filter((grant) => !isBound(grant))
    .map(({ clusterRole }) => `the binding of ${user} to ${clusterRole} is missing or differs`);
}

export const bindAdmin = (api: Api, admin: string): Promise<unknown> => bind(api, admin, ADMIN_ROLES[0]!);
export const adminDrift = (api: Api, admin: string): Promise<string[]> => roleDrift(api, admin, ADMIN_ROLES);

/** The names of the users and administrators that have a binding of ours. */
export const boundUsers = async (api: Api): Promise<string[]> =>
  unique((await bindingsOf(api)).map(({ metadata }) => metadata.labels[USER_LABEL] ?? ""));

/** Whether two names from `newUserName` have the same prefix. */
export const areNamesakes = (one: string, other: string): boolean =>
  one.slice(0, -SUFFIX_LENGTH) === other.slice(0, -SUFFIX_LENGTH);
