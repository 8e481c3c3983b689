import { randomUUID, X509Certificate } from "node:crypto";
import { issueCredential } from "../clients/client-credential";
import { Api } from "../clients/kubernetes";
import type { Machine } from "../config/machine";
import { withoutAuthority, clusterAccess, type ClusterAccess } from "../config/resource-inputs";
import { parse } from "../config/schema/parse";
import { userSchema } from "../config/schema/user";
import { milliseconds } from "../config/values/duration";
import { hasUnknown } from "../config/values/unknown";
import { bindAdminUnlessRevoked } from "../phases/revocation";
import { isRenewalDue, type Lifetimes } from "../plan/certificates";
import { touched } from "../plan/changes";
import { caHash } from "../plan/cluster-id";
import type { Definition } from "../pulumi/definition";
import { together } from "../runtime/concurrency";
import type { Run } from "../runtime/run";
import type { Task } from "../runtime/task";
import { ADMIN_PREFIX } from "../stored/credentials";
import type { ObservedBy } from "../stored/state";
import { firstAdminOf } from "../stored/state-migrations";
import {
  clusterOf,
  itsControlPlanes,
  machinesOf,
  placeInCluster,
  type SentClusterId,
  type SentControlPlanes,
} from "./inputs";

interface Inputs {
  clusterId: string;
  cluster: ClusterAccess & { certificates: Lifetimes };
  controlPlanes: Machine[];
  /** A ClusterUser's name in the cluster. Unset for the administrator. */
  user?: string;
}
type Observed = ObservedBy<"Kubeconfig">;

const certificateOf = ({ credential }: Observed, part: "certificate" | "certificateAuthority"): string =>
  Buffer.from(credential[part], "base64").toString();

const userOf = (state: Observed): string | undefined =>
  /^CN=(.*)$/m.exec(new X509Certificate(certificateOf(state, "certificate")).subject)?.[1];

async function issue(
  task: Task,
  { clusterId, cluster, controlPlanes, user }: Inputs,
  state?: Observed,
): Promise<Observed> {
  const api = Api.through({ task, ssh: cluster.ssh }, cluster.name, controlPlanes);
  // A run with `--target` may not have heard from the Cluster.
  const former = state && userOf(state);
  const admin =
    task.run.declared.credentials.get(clusterId)?.adminUser ??
    (former?.startsWith(ADMIN_PREFIX) ? former : firstAdminOf(clusterId));
  const [issued] = await together(
    api
      .readyControlPlane()
      .then((controlPlane) =>
        issueCredential(controlPlane, user ?? admin, undefined, milliseconds(cluster.certificates.validity)),
      ),
    !user && bindAdminUnlessRevoked(api, admin),
  );
  return issued;
}

/** Whether a rotation has outdated the credential, or will in this run. */
function isRotated(run: Run, state: Inputs & Observed): boolean {
  const { caHash: signer, adminUser, due = [] } = run.declared.credentials.get(state.clusterId) ?? {};
  const hasOldCa = due.includes("ca") || (!!signer && signer !== caHash(certificateOf(state, "certificateAuthority")));
  return hasOldCa || (!state.user && (due.includes("kubeconfig") || (!!adminUser && adminUser !== userOf(state))));
}

type Sent = SentClusterId & SentControlPlanes & { user?: string; validity?: unknown };

export const kubeconfig = (run: Run): Definition<Inputs, Observed, Sent> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: itsControlPlanes,
  place: placeInCluster,

  check(raw, olds) {
    const { name, settings } = clusterOf(run, raw);
    const { validity } = parse(userSchema, { roles: [], validity: raw.validity }, `ClusterUser "${raw.name}"`);
    return {
      clusterId: raw.clusterId,
      user: raw.user,
      cluster: { ...clusterAccess(name, settings), certificates: validity ? { validity } : withoutAuthority(settings) },
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
    };
  },

  plan: () => [{ brief: "issue a new kubeconfig" }],

  // Update only to replace the certificate. An update makes the kubeconfig unknown in the preview, so everything that is
  // built on it shows as replaced.
  diff({ state, news, changed }) {
    const { certificates } = news.cluster;
    const isDue = !hasUnknown(news.cluster) && isRenewalDue(state.expiresAt, certificates);
    return {
      replaces: touched(changed, "clusterId", "user"),
      updates: isDue || isRotated(run, state),
      warning: isDue ? `The kubeconfig is valid until ${state.expiresAt}, so \`pulumi up\` renews it.` : undefined,
    };
  },

  create: async ({ task }, news) => ({ id: randomUUID(), observed: await issue(task, news) }),
  update: (task, { news, state }) => issue(task, news, state),
  read: () => Promise.resolve({ drift: [] }),
  delete: () => Promise.resolve(),
});
