// A workload's pods, and why its controller cannot make them.
import { z } from "zod";
import { Api } from "../../clients/kubernetes";
import { orIfHostError } from "../../errors";
import { isWebhookDown } from "../../plan/api-failure";
import { metadataSchema, type Pod, podSchema } from "../../plan/objects";
import { isCurrent, isOwnedBy, type Workload } from "../../plan/workloads";

const REVISION = "deployment.kubernetes.io/revision";

const selectorOf = ({ spec }: Workload): Record<string, string> => ({
  labelSelector: Object.entries(spec.selector?.matchLabels ?? {})
    .map((pair) => pair.join("="))
    .join(","),
});

export interface WorkloadPods {
  all: Pod[];
  current: Pod[];
  /** What makes the current pods: the workload itself, or a Deployment's newest ReplicaSet. */
  controller?: { path: string; uid: string };
}

export async function podsOf(api: Api, path: string, workload: Workload): Promise<WorkloadPods> {
  const { namespace, uid, annotations } = workload.metadata;
  const collection = `/apis/apps/v1/namespaces/${namespace}/replicasets`;
  const [pods, sets] = await Promise.all([
    api.list(`/api/v1/namespaces/${namespace}/pods`, podSchema, selectorOf(workload)),
    workload.kind === "Deployment" ? api.list(collection, metadataSchema, selectorOf(workload)) : [],
  ]);
  const own = sets.filter((set) => isOwnedBy(set, uid)).map(({ metadata }) => metadata);
  const newest = own.find((set) => set.annotations?.[REVISION] === annotations?.[REVISION]);
  const controller =
    workload.kind === "Deployment"
      ? newest && { path: `${collection}/${newest.name}`, uid: newest.uid }
      : { path, uid };
  const all = pods.filter((pod) => [workload.metadata, ...own].some((owner) => isOwnedBy(pod, owner.uid)));
  return { all, current: all.filter((pod) => isCurrent(pod, workload, controller?.uid)), controller };
}

const eventSchema = z.object({ message: z.string().default(""), lastTimestamp: z.string().nullish() });

/** The message of the object's latest warning. */
export async function lastWarning(
  api: Api,
  namespace: string | undefined,
  uid: string,
  reason?: string,
): Promise<string | undefined> {
  const fieldSelector = `involvedObject.uid=${uid},type=Warning${reason ? `,reason=${reason}` : ""}`;
  const events = await api.list(`/api/v1/namespaces/${namespace}/events`, eventSchema, { fieldSelector });
  return events.sort((a, b) => (a.lastTimestamp ?? "").localeCompare(b.lastTimestamp ?? "")).at(-1)?.message;
}

/** What else is being applied, or pods that are ending, may put these right. */
const MAY_PASS = /exceeded quota|status unknown for quota|not found|no PriorityClass|being terminated/;

/** Whether the API would refuse the workload's pod right now. An event may be of a cause that is gone. */
export async function refusalOfPods(
  api: Api,
  { metadata, spec }: Workload,
): Promise<{ text: string; mayPass: boolean } | undefined> {
  const { template } = spec;
  const { status, message = "" } = await api.request({
    method: "POST",
    path: `/api/v1/namespaces/${metadata.namespace}/pods?dryRun=All`,
    body: {
      apiVersion: "v1",
      kind: "Pod",
      ...template,
      metadata: { ...template.metadata, generateName: `${metadata.name}-` },
    },
    expects: [400, 403, 404, 409, 422, 500],
  });
  // A StatefulSet's template lacks the volumes of its claims, and so may be invalid by itself.
  const isRefused = status >= 400 && !message.includes("volumeMounts");
  return isRefused ? { text: message, mayPass: isWebhookDown(message) || MAY_PASS.test(message) } : undefined;
}

/** A controller that was refused many times waits up to a quarter of an hour, unless its object changes. */
export async function wakeController(api: Api, path: string): Promise<void> {
  const body = { metadata: { annotations: { "pulumi-kubeadm/retried-at": String(api.task.run.now()) } } };
  await api.request({ method: "PATCH", path, body }).catch(orIfHostError(undefined));
}
