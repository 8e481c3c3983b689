// Ends users' access for good. The control planes keep their names, so that neither a backup nor an older state brings it back.
import type { Api } from "../clients/kubernetes";
import { probeMembers } from "../clients/probe-members";
import { readCredentialRecord, updateCredentialRecord } from "../components/credential-record";
import { bindAdmin, boundUsers, setRoles } from "../components/user-bindings";
import { unique } from "../config/values/objects";
import type { NodeHost } from "../runtime/access";
import { onEach } from "../runtime/concurrency";

const reachable = async ({ controlPlanes: { access, machines } }: Api): Promise<NodeHost[]> =>
  (await probeMembers(access, machines, { waits: false })).filter(({ membership }) => membership === "member");

export async function readRevoked(api: Api): Promise<string[]> {
  const records = await onEach(await reachable(api), ({ remote }) => readCredentialRecord(remote));
  return unique(records.flatMap(({ revoked = [] }) => revoked));
}

/** Needs no API. */
export async function recordRevoked(api: Api, users: string[]): Promise<void> {
  await onEach(await reachable(api), ({ remote }) =>
    updateCredentialRecord(remote, (record) => ({ ...record, revoked: unique([...(record.revoked ?? []), ...users]) })),
  );
}

export async function revoke(api: Api, users: string[]): Promise<void> {
  if (users.length > 0) await recordRevoked(api, users);
  for (const user of users) await setRoles(api, user, []);
}

export async function bindAdminUnlessRevoked(api: Api, admin: string): Promise<void> {
  if (!(await readRevoked(api)).includes(admin)) await bindAdmin(api, admin);
}

/** Comes as soon as the API is up, since a restore brings back bindings that were revoked. Each ClusterUser makes its own again. */
export async function keepOnlyAdmin(api: Api, admin: string): Promise<void> {
  for (const user of await boundUsers(api)) if (user !== admin) await setRoles(api, user, []);
  await ((await readRevoked(api)).includes(admin) ? setRoles(api, admin, []) : bindAdmin(api, admin));
}
