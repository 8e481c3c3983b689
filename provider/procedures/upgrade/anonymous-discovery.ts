// kubeadm lets anyone read the ConfigMap cluster-info, and grants that again in each upgrade. A cluster that has taken the
// grant away, as Kubespray's `remove_anonymous_access` does, stays without it.
import { z } from "zod";
import type { Api } from "../../clients/kubernetes";
import { deleteStateConfigMap, readStateConfigMap, writeStateConfigMap } from "../../clients/state-config-maps";
import { discoverySubjectsSchema } from "../../stored/cluster-objects";

const ROLE_BINDING =
  "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings/kubeadm:bootstrap-signer-clusterinfo";
const roleBindingSchema = z.object({ subjects: discoverySubjectsSchema.optional() });

/** Notes in the cluster who may read cluster-info, so that a run which is killed leaves that for the next. */
export async function noteClosedDiscovery(api: Api): Promise<void> {
  const subjects = (await api.get(ROLE_BINDING, roleBindingSchema))?.subjects ?? [];
  if (!subjects.some(({ name }) => name === "system:anonymous"))
    await writeStateConfigMap(api, "discovery-subjects", subjects);
}

export async function closeDiscoveryAgain(api: Api): Promise<void> {
  const subjects = await readStateConfigMap(api, "discovery-subjects");
  if (!subjects) return;
  if (subjects.length > 0) await api.request({ method: "PATCH", path: ROLE_BINDING, body: { subjects } });
  else await api.delete(ROLE_BINDING);
  await deleteStateConfigMap(api, "discovery-subjects");
}
