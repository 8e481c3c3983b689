// A ClusterUser's roles. Its id is its name in the cluster. Its certificate is a Kubeconfig resource of its own, so that a
// change of roles leaves the kubeconfig known in a preview.
import { apiOf } from "../clients/kubernetes";
import { newUserName, roleDrift, setRoles } from "../components/user-bindings";
import type { Machine } from "../config/machine";
import type { OfCluster } from "../config/resource-inputs";
import { parse } from "../config/schema/parse";
import { type Grant, userSchema } from "../config/schema/user";
import { hasUnknown } from "../config/values/unknown";
import { disrupts } from "../plan/actions";
import { touched, touches } from "../plan/changes";
import type { Definition } from "../pulumi/definition";
import { Run } from "../runtime/run";
import { hasUnfinishedWork } from "../stored/state";
import {
  clusterOf,
  machinesOf,
  ofCluster,
  placeInCluster,
  restoreIdOf,
  type SentClusterId,
  type SentControlPlanes,
} from "./inputs";

interface Inputs extends OfCluster {
  controlPlanes: Machine[];
  roles: Grant[];
  restoreId?: string;
}

const described = (roles: Grant[]): string[] =>
  hasUnknown(roles)
    ? ["roles that are not known yet"]
    : roles.map(({ clusterRole, namespace }) => `${clusterRole} in ${namespace ?? "the whole cluster"}`);

export const clusterUser = (run: Run): Definition<Inputs, object, SentClusterId & SentControlPlanes> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  place: placeInCluster,

  check(raw, olds) {
    const cluster = clusterOf(run, raw);
    return {
      ...ofCluster(raw, cluster),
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
      ...(before.join() === after.join() ? [] : [{ brief: "change a user's roles" }]),
    ];
  },

  creation: () => [disrupts("add a user")],

  diff: ({ changed }) => ({ replaces: touched(changed, "clusterId") }),

  async create({ task, recordAs }, news) {
    const id = newUserName(`pulumi-user-${news.name}-`);
    recordAs(id, {});
    task.hasChanged = true;
    await setRoles(apiOf(task, news), id, news.roles);
    return { id, observed: {} };
  },

  async update(task, { id, state, news, changed }) {
    if (hasUnfinishedWork(state) || touches(changed, "roles", "restoreId")) {
      task.hasChanged = true;
      await setRoles(apiOf(task, news), id, news.roles);
    }
    return {};
  },

  read: async (task, id, state) => ({ drift: await roleDrift(apiOf(task, state), id, state.roles) }),
  delete: (task, id, state) => setRoles(apiOf(task, state), id, []),
});
