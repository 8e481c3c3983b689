// The rows for etcd's members, and for its space.
import { dueRestore } from "../../config/cluster-inputs";
import { type Action, disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import { APPLIED_BY_CLUSTER, leavingControlPlanes } from "../../plan/cluster-change";
import { membershipPlan } from "../../plan/membership-plan";
import { FROM_SURVIVOR } from "../../plan/quorum";
import { someOf } from "../../plan/summary";
import type { Edit, Procedure } from "../procedure";
import { etcdDrift, MAINTAIN_ETCD } from "./defragment";
import { prepareEtcdMembership } from "./membership";

/** A preview cannot know which control planes are down. */
function quorumCondition({ olds, news }: Edit): Action | false {
  const isUnknownList = !Array.isArray(news.controlPlanes);
  const leavers = isUnknownList ? [] : leavingControlPlanes(olds, news).map(({ name }) => name);
  const fatal = Math.ceil(olds.controlPlanes.length / 2);
  const which = leavers.length > fatal ? `${fatal} of ${someOf(leavers)}` : someOf(leavers);
  return (
    leavers.length >= fatal &&
    !olds.etcd.external &&
    !dueRestore(olds, news) && {
      condition: `REFUSED if ${which} ${fatal > 1 ? "are" : "is"} down, since etcd then has no quorum. In that case, ${FROM_SURVIVOR}.`,
    }
  );
}

export const MEMBERSHIP: Procedure = {
  id: "membership",
  due: (edit) => [
    ...membershipPlan(edit.olds.controlPlanes, edit.news.controlPlanes, "control plane"),
    quorumCondition(edit),
  ],
  follows: ({ before }) => !!before,
  async run({ api, clusterId, cluster, before, isRestored }) {
    const { access } = api.controlPlanes;
    const known = [...(before?.controlPlanes ?? []), ...(before?.members ?? [])];
    const members = await prepareEtcdMembership(access, cluster, clusterId, cluster.controlPlanes, known);
    api.task.run.declared.clusters.set(clusterId, { inputs: cluster, declared: cluster.controlPlanes, members });
    // Control planes that missed a restore join afresh, as the program has them.
    return { observed: { members }, through: isRestored ? undefined : members };
  },
};

export const DEFRAGMENT: Procedure = {
  id: "defragment",
  due: (_edit, isNeeded) => [isNeeded && disrupts("defragment etcd, one member at a time", { interrupts: "etcd" })],
  drift: etcdDrift,
  async run(run) {
    const { api, changed } = run;
    const { staysFull } = await MAINTAIN_ETCD.run(api.task, run);
    // The control planes' own updates raise the quota, and so bring the API back.
    const isLast = staysFull && !touches(changed, ...APPLIED_BY_CLUSTER) && !(await api.isUp());
    return isLast ? { isLast, pending: ["it could not be checked while etcd was full"] } : {};
  },
};
