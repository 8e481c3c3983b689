import { randomUUID } from "node:crypto";
import { issueCredential } from "../clients/client-credential";
import { Api } from "../clients/kubernetes";
import type { Machine } from "../config/machine";
import { clusterAccess, type ClusterAccess } from "../config/resource-inputs";
import { milliseconds } from "../config/values/duration";
import { hasUnknown } from "../config/values/unknown";
import { isRenewalDue, type Lifetimes } from "../plan/certificates";
import { touched } from "../plan/changes";
import type { Definition } from "../pulumi/definition";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import type { ObservedBy } from "../stored/state";
import { clusterOf, machinesOf, type SentClusterId, type SentControlPlanes } from "./inputs";

interface Inputs {
  clusterId: string;
  cluster: ClusterAccess & { certificates: Lifetimes };
  controlPlanes: Machine[];
}
type Observed = ObservedBy<"Kubeconfig">;

const issue = async (task: Task, { cluster, controlPlanes }: Inputs): Promise<Observed> =>
  issueCredential(
    await Api.through({ task, ssh: cluster.ssh }, cluster.name, controlPlanes).readyControlPlane(),
    "pulumi-admin",
    "kubeadm:cluster-admins",
    milliseconds(cluster.certificates.validity),
  );

export const kubeconfig = (run: Run): Definition<Inputs, Observed, SentClusterId & SentControlPlanes> => ({
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds) {
    const { name, settings } = clusterOf(run, raw);
    return {
      clusterId: raw.clusterId,
      cluster: { ...clusterAccess(name, settings), certificates: settings.certificates },
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
    };
  },

  plan: () => [],

  // Update only to renew the certificate. An update makes the kubeconfig unknown in the preview, so everything that is
  // built on it shows as replaced.
  diff({ state, news, changed }) {
    const { certificates } = news.cluster;
    const updates = !hasUnknown(news.cluster) && isRenewalDue(state.expiresAt, certificates);
    return {
      replaces: touched(changed, "clusterId"),
      updates,
      warning: updates ? `The kubeconfig is valid until ${state.expiresAt}, so \`pulumi up\` renews it.` : undefined,
    };
  },

  create: async ({ task }, news) => ({ id: randomUUID(), observed: await issue(task, news) }),
  update: (task, { news }) => issue(task, news),
  read: () => Promise.resolve({ drift: [] }),
  delete: () => Promise.resolve(),
});
