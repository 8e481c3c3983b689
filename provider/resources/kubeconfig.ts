import { randomUUID } from "node:crypto";
import type { Machine } from "../config/machine";
import type { ClientCredential } from "../config/render/kubeconfig";
import { clusterAccess, type ClusterAccess } from "../config/views";
import type { Operation } from "../operation";
import { touched } from "../plan/changes";
import type { Definition } from "../pulumi/definition";
import { Api } from "../steps/cluster/api";
import { ControlPlanes } from "../steps/cluster/control-planes";
import { issueCredential } from "../steps/cluster/credential";
import { clusterOf, machinesOf } from "./inputs";

interface Inputs {
  clusterId: string;
  cluster: ClusterAccess;
  controlPlanes: Machine[];
}
interface Observed {
  credential: ClientCredential;
  expires: string;
}

const issue = (operation: Operation, { cluster, controlPlanes }: Inputs): Promise<Observed> =>
  issueCredential(new Api(new ControlPlanes({ operation, ssh: cluster.ssh }, cluster.name, controlPlanes)));

export const kubeconfig: Definition<Inputs, Observed> = {
  observedKeys: ["credential", "expires"],
  timeouts: ({ cluster }) => cluster.timeouts,

  check(raw, olds) {
    const { name, settings } = clusterOf(raw);
    return {
      clusterId: raw.clusterId as string,
      cluster: clusterAccess(name, settings),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
    };
  },

  plan: () => [],

  // An update would make the kubeconfig unknown in the preview, and all that is built on it would show as replaced.
  diff: ({ changed }) => ({ replaces: touched(changed, "clusterId"), updates: false }),

  create: async ({ operation }, news) => ({ id: randomUUID(), observed: await issue(operation, news) }),
  update: (operation, { news }) => issue(operation, news),
  read: () => Promise.resolve([]),
  delete: () => Promise.resolve(),
};
