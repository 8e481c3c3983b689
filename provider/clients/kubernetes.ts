// The Kubernetes API, called through a control plane: the provider needs no route to it.
import { z } from "zod";
import type { Machine } from "../config/machine";
import type { ClusterAccess } from "../config/resource-inputs";
import { milliseconds } from "../config/values/duration";
import { HostError, orIfHostError, TransientError } from "../errors";
import { adviceOnRefusal, isWebhookDown } from "../plan/api-failure";
import { FIELD_MANAGER } from "../plan/manifests";
import { type KubeNode, listSchema, nodeSchema, type Pod, podSchema } from "../plan/objects";
import type { Access, NodeHost } from "../runtime/access";
import type { Task } from "../runtime/task";
import { retrying } from "../runtime/waiting";
import { usefulEnd } from "../ssh/log";
import { despiteAdmission, mayBeExempted } from "./admission";
import { type ApiRequest, type ApiResponse, bodyOf, READYZ, requestOn } from "./api-request";
import { ControlPlanes } from "./control-planes";

export const SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods";
export const SYSTEM_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps";
const WEBHOOK_PATIENCE_MS = 15_000;

interface ApplyOptions extends Pick<ApiRequest, "expects" | "owner"> {
  isDryRun?: boolean;
  manager?: string;
}

export class Api {
  constructor(readonly controlPlanes: ControlPlanes) {}

  get task(): Task {
    return this.controlPlanes.access.task;
  }

  static through(access: Access, clusterName: string, machines: Machine[]): Api {
    return new Api(new ControlPlanes(access, clusterName, machines));
  }

  request(request: ApiRequest): Promise<ApiResponse> {
    const { label, access } = this.controlPlanes;
    const send = (): Promise<ApiResponse> =>
      this.controlPlanes.any("reach the API", (controlPlane) => requestOn(controlPlane, request));
    return retrying(
      access.task,
      Math.min(WEBHOOK_PATIENCE_MS * access.task.slowness, milliseconds(access.task.timeouts.retry)),
      async () => {
        const first = await send();
        const response = mayBeExempted(request) ? await despiteAdmission(this, request, first, send) : first;
        if (response.status < 300 || request.expects?.includes(response.status)) return response;
        const { message } = response;
        throw new (isWebhookDown(message) ? TransientError : HostError)(label, {
          problem: `the API refused ${request.method} ${request.path.split("?")[0]}`,
          because: message,
          next: adviceOnRefusal(message),
        });
      },
    );
  }

  /** A control plane whose API server is ready, and the time by its clock. */
  readyControlPlane(): Promise<NodeHost & { date: Date }> {
    return this.controlPlanes.any("reach the API", async (controlPlane) => {
      const { date } = await requestOn(controlPlane, READYZ);
      return { ...controlPlane, date };
    });
  }

  /** Asks each control plane once, and does not wait. */
  isUp(): Promise<boolean> {
    const ask = (controlPlane: NodeHost): Promise<unknown> => requestOn(controlPlane, READYZ);
    return this.controlPlanes.round("reach the API", ask).then(() => true, orIfHostError(false));
  }

  apply(
    path: string,
    body: object,
    { isDryRun = false, manager = FIELD_MANAGER, ...options }: ApplyOptions = {},
  ): Promise<ApiResponse> {
    const query = `fieldManager=${manager}&force=true&fieldValidation=Strict${isDryRun ? "&dryRun=All" : ""}`;
    return this.request({ method: "APPLY", path: `${path}?${query}`, body, ...options });
  }

  /** Undefined only if the API says that there is no such object. */
  async get<T>(path: string, schema: z.ZodType<T>): Promise<T | undefined> {
    const response = await this.request({ method: "GET", path, expects: [404] });
    return response.status === 404 ? undefined : bodyOf(this.controlPlanes.label, path, response, schema);
  }

  async has(path: string): Promise<boolean> {
    return (await this.get(path, z.object({}))) !== undefined;
  }

  async list<T>(path: string, item: z.ZodType<T>, query: Record<string, string> = {}): Promise<T[]> {
    const response = await this.request({ method: "GET", path: `${path}?${new URLSearchParams(query).toString()}` });
    return bodyOf(this.controlPlanes.label, path, response, listSchema(item)).items;
  }

  /** A conflict counts as success: an earlier try has created the object. */
  async create(path: string, body: object): Promise<void> {
    await this.request({ method: "POST", path, body, expects: [409] });
  }

  async delete(path: string, uid?: string): Promise<void> {
    await this.request({ method: "DELETE", path, body: { preconditions: { uid } }, expects: [404, 409] });
  }

  node(name: string): Promise<KubeNode | undefined> {
    return this.get(`/api/v1/nodes/${name}`, nodeSchema);
  }

  nodes(): Promise<KubeNode[]> {
    return this.list("/api/v1/nodes", nodeSchema);
  }

  podsOn(nodeName: string, labelSelector?: string): Promise<Pod[]> {
    return this.list("/api/v1/pods", podSchema, {
      fieldSelector: `spec.nodeName=${nodeName}`,
      ...(labelSelector && { labelSelector }),
    });
  }

  /** Patches the Node, and retries on a conflict. Passing `seen` saves the first read. */
  async changeNode(name: string, patchFor: (node: KubeNode) => object | undefined, seen?: KubeNode): Promise<void> {
    for (let triesLeft = 20; ; triesLeft--, seen = undefined) {
      const node = seen ?? (await this.node(name));
      const body = node && patchFor(node);
      if (!body) return;
      const { status } = await this.request({
        method: "PATCH",
        path: `/api/v1/nodes/${name}`,
        body,
        expects: triesLeft > 0 ? [409] : [],
      });
      if (status !== 409) return;
    }
  }
}

export const podPath = ({ metadata }: Pod): string => `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}`;

/** The API of a cluster, through the control planes that the program lists now, or else those of the state. */
export function apiOf(
  task: Task,
  { clusterId, cluster, controlPlanes = [] }: { clusterId: string; cluster: ClusterAccess; controlPlanes?: Machine[] },
): Api {
  const live = task.run.declared.clusters.get(clusterId);
  const access = { task, ssh: (live?.inputs ?? cluster).ssh };
  return Api.through(access, cluster.name, live?.declared ?? controlPlanes);
}

/** The end of a pod's log, after the name of its node. */
export async function lastWordsOf(api: Api, pod: Pod): Promise<string> {
  const { message = "" } = await api.request({
    method: "GET",
    path: `${podPath(pod)}/log?tailLines=3`,
    expects: [400, 404, 500],
  });
  return `on ${pod.spec.nodeName}:\n${usefulEnd(api.task.run.secrets, message)}`;
}
