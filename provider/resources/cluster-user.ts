// A ClusterUser's roles. Its id is its name in the cluster. Its certificate is a Kubeconfig resource of its own, so that a
// change of roles leaves the kubeconfig known in a preview.
import { apiOf } from "../clients/kubernetes";
import { newClusterUserName, roleDrift, setRoles, surplusRoles } from "../components/user-bindings";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import { parse } from "../config/schema/parse";
import { type Grant, userSchema } from "../config/schema/user";
import { pick } from "../config/values/objects";
import { hasUnknown } from "../config/values/unknown";
import { HostError } from "../errors";
import { noteUser } from "../operations/stray-dependents";
import { readRevoked, recordRevoked, revoke } from "../phases/revocation";
import { disrupts } from "../plan/actions";
import { touched, touches } from "../plan/changes";
import { someOf } from "../plan/summary";
import type { Definition } from "../pulumi/definition";
import { together } from "../runtime/concurrency";
import { Run } from "../runtime/run";
import { warnOfLeftovers } from "../runtime/warnings";
import { hasUnfinishedWork, pendingIf, type Progress } from "../stored/state";
import {
  clusterOf,
  itsControlPlanes,
  machinesOf,
  ofCluster,
  placeInCluster,
  restoreIdOf,
  type SentClusterId,
  type SentControlPlanes,
} from "./inputs";

interface Inputs extends OfCluster {
  name: string;
  controlPlanes: Machine[];
  roles: Grant[];
  restoreId?: string;
  /** It has `retainOnDelete`, or is declared after the Fleet. Its absence from the Fleet's list then proves nothing. */
  isUnlisted?: true;
  /** The Cluster has `retainOnDelete`. */
  isClusterRetained?: true;
}

type Sent = SentClusterId & SentControlPlanes & Pick<Inputs, "isUnlisted" | "isClusterRetained">;

const described = (roles: Grant[]): string[] =>
  hasUnknown(roles)
    ? ["roles that are not known yet"]
    : roles.map(({ clusterRole, namespace }) => `${clusterRole} in ${namespace ?? "the whole cluster"}`);

export const clusterUser = (run: Run): Definition<Inputs, Progress, Sent> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: itsControlPlanes,
  place: placeInCluster,

  check(raw, olds) {
    const cluster = clusterOf(run, raw);
    return {
      ...ofCluster(raw, cluster),
      ...pick(raw, ["name", "isUnlisted", "isClusterRetained"]),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
      roles: parse(userSchema, { roles: raw.roles }, `ClusterUser "${raw.name}"`).roles,
      // A pause holds the restore back, and the roles must be bound again after it.
      restoreId: cluster.settings.paused ? olds?.restoreId : restoreIdOf(cluster.settings, olds),
    };
  },

  plan(_changed, news, olds) {
    const [before, after] = [described(olds.roles), described(news.roles)];
    return [
      ...before.filter((role) => !after.includes(role)).map((role) => `revoke ${role}`),
      ...after.filter((role) => !before.includes(role)).map((role) => `grant ${role}`),
      ...(before.join() === after.join()
        ? []
        : [{ brief: `change the roles of ${news.name} to ${someOf(after) || "none"}` }]),
    ];
  },

  creation: ({ name, roles }) => [disrupts(`add the user ${name}, with ${someOf(described(roles)) || "no role"}`)],

  diff: ({ changed }) => ({
    replaces: touched(changed, "clusterId"),
    // Only `create` reads `isUnlisted`.
    updates: changed.some((path) => path !== "isUnlisted"),
  }),

  async look(task, { id, news }) {
    run.declared.dependentsOf(news.clusterId).push({ kind: "ClusterUser", name: news.name, id });
    const { revoked = [], nodes } = run.declared.looks.get(news.clusterId) ?? {};
    return revoked.includes(id) || (!!nodes && (await surplusRoles(apiOf(task, news), id, news.roles)).length > 0);
  },

  async create({ task, recordAs }, news) {
    const id = newClusterUserName(news.name);
    run.declared.dependentsOf(news.clusterId).push({ kind: "ClusterUser", name: news.name, id, isNew: true });
    recordAs(id, {});
    task.hasChanged = true;
    if (!news.isUnlisted) await noteUser(apiOf(task, news), id);
    await setRoles(apiOf(task, news), id, news.roles);
    return { id, observed: {} };
  },

  async update(task, { id, state, news, changed }) {
    const revoked = run.declared.looks.get(news.clusterId)?.revoked ?? (await readRevoked(apiOf(task, news)));
    if (revoked.includes(id))
      throw new HostError(`ClusterUser "${news.name}"`, {
        problem: "its access has been revoked, and the stack's state does not know it",
        next: "Take it out of the program. Or, to issue a new kubeconfig, run `pulumi up --refresh`.",
      });
    if (hasUnfinishedWork(state) || touches(changed, "roles", "restoreId")) {
      task.hasChanged = true;
      await setRoles(apiOf(task, news), id, news.roles);
      return {};
    }
    const isApiUp = !!run.declared.looks.get(news.clusterId)?.nodes;
    const surplus = isApiUp ? await surplusRoles(apiOf(task, news), id, news.roles) : [];
    if (surplus.length > 0) await warnOfLeftovers(task, `ClusterUser "${news.name}"`, surplus);
    return pendingIf(surplus);
  },

  async read(task, id, state) {
    const api = apiOf(task, state);
    if ((await readRevoked(api)).includes(id)) return "gone";
    return { drift: (await together(roleDrift(api, id, state.roles), surplusRoles(api, id, state.roles))).flat() };
  },

  /** A destroy comes here too, since it may yet be refused. It must not fail for a cluster that is down and about to go. */
  async delete(task, id, state) {
    const api = apiOf(task, state);
    const clusterStays = run.declared.clusters.has(state.clusterId) || state.isClusterRetained;
    if (clusterStays || (await api.isUp())) return revoke(api, [id]);
    await recordRevoked(api, [id]);
    await task.warn(`The API is down. If the cluster comes back, the next \`pulumi up\` ends the access of ${id}.`);
  },
});
