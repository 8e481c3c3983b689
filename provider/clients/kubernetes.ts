// The Kubernetes API, called with curl on a control plane: the provider needs no route to it.
import { z } from "zod";
import type { Machine } from "../config/machine";
import type { ClusterAccess } from "../config/resource-inputs";
import { API_PORT, httpsUrl } from "../config/values/addresses";
import { milliseconds } from "../config/values/duration";
import { HostError, orIfHostError, RERUN, TransientError } from "../errors";
import { adviceOnRefusal, isWebhookDown, mayBeRefusal } from "../plan/api-failure";
import { type KubeNode, listSchema, nodeSchema, type Pod, podSchema } from "../plan/objects";
import type { Access, NodeHost } from "../runtime/access";
import type { Task } from "../runtime/task";
import { retrying } from "../runtime/waiting";
import { CURL, PRIVATE_DIR, type Script, sh } from "../scripts/script";
import { mayBeFullDisk } from "../ssh/disks";
import { parseJson } from "../stored/json";
import { PKI_DIR } from "../stored/paths";
import { attemptOnMember, ControlPlanes } from "./control-planes";

export interface ApiRequest {
  /** PATCH is a JSON merge patch, and APPLY a server-side apply. */
  method: "GET" | "POST" | "PATCH" | "APPLY" | "DELETE";
  path: string;
  body?: object;
  /** HTTP error statuses that the caller handles itself. */
  expects?: number[];
}

export interface ApiResponse {
  status: number;
  /** Undefined unless the answer is JSON. */
  body: unknown;
  /** The message of a Status object, or the whole text of an answer that is not JSON. */
  message?: string;
  /** The first cause that a Status object gives. */
  cause?: string;
  retryAfterMs: number;
  /** By the server's clock. */
  date: Date;
}

const statusSchema = z.object({
  message: z.string().optional(),
  details: z.object({ causes: z.array(z.object({ message: z.string().optional() })).optional() }).optional(),
});

/** Statuses that are worth a retry. An API server that is still starting answers 401 and 403 too. */
const MAY_PASS = [401, 403, 408, 429, 500, 502, 503, 504];

const PATCH_TYPES: Partial<Record<ApiRequest["method"], string>> = {
  PATCH: "merge-patch+json",
  APPLY: "apply-patch+yaml",
};

/** Prints a kubeconfig's certificate and key. */
export const embeddedCredential = (kubeconfig: string): Script =>
  sh`sed -nE 's/^ *client-(certificate|key)-data: //p' ${kubeconfig} | base64 -d`;

export function adminRequest(server: string, { method, path, body }: ApiRequest): Script {
  const patchType = PATCH_TYPES[method];
  const type = `application/${patchType ?? "json"}`;
  return sh`${PRIVATE_DIR}
    ${embeddedCredential("/etc/kubernetes/admin.conf")} >"$dir/admin.pem"
    printf %s ${body ? JSON.stringify(body) : ""} | ${CURL} -i -m 20 --connect-timeout 2 --cacert ${PKI_DIR}/ca.crt --cert "$dir/admin.pem" \
      -X ${patchType ? "PATCH" : method} -H Expect: ${body ? ["-H", `Content-Type: ${type}`, "--data-binary", "@-"] : []} ${server + path}`;
}

export function parseResponse(printed: string): ApiResponse {
  const end = printed.indexOf("\r\n\r\n");
  const header = (name: string): string | undefined =>
    new RegExp(`^${name}: (.*)$`, "im").exec(printed.slice(0, end))?.[1];
  const text = printed.slice(end + 4);
  const body = header("content-type")?.includes("json") ? parseJson(z.unknown(), text) : undefined;
  const { message, details } = body === undefined ? { message: text } : (statusSchema.safeParse(body).data ?? {});
  return {
    status: Number(printed.split(" ", 2)[1]),
    body,
    message,
    cause: details?.causes?.[0]?.message,
    retryAfterMs: (Number(header("retry-after")) || 0) * 1000,
    date: new Date(header("date") ?? Date.now()),
  };
}

/** The body of the answer to a GET of `path`. `where` names the host or the cluster in an error. */
export function bodyOf<T>(where: string, path: string, { body }: Pick<ApiResponse, "body">, schema: z.ZodType<T>): T {
  const parsed = schema.safeParse(body);
  if (parsed.success) return parsed.data;
  throw new HostError(where, {
    problem: `cannot understand the API's answer to GET ${path}`,
    next: `Check that the API server is what answers on port ${API_PORT}, ${RERUN}`,
  });
}

const READYZ: ApiRequest = { method: "GET", path: "/readyz" };
const WEBHOOK_PATIENCE_MS = 15_000;

/** Throws a TransientError if the server is out of order. Any other answer is returned, a refusal too. */
export async function requestOn(controlPlane: NodeHost, request: ApiRequest): Promise<ApiResponse> {
  const failure = {
    problem: "the API server does not answer",
    next: `Look at its log in /var/log/pods there, ${RERUN}`,
  };
  const server = httpsUrl(controlPlane.machine.identity.nodeIp, API_PORT);
  const send = async (sent: ApiRequest): Promise<ApiResponse> => {
    const { code, stdout, stderr } = await attemptOnMember(controlPlane, adminRequest(server, sent));
    if (code === 0) return parseResponse(stdout);
    if (stderr && mayBeFullDisk(stderr))
      throw await controlPlane.remote.commandError("cannot call the API", controlPlane.remote.usefulEnd(stderr), code);
    throw new TransientError(controlPlane.remote.label, { ...failure, because: stderr.split("\n")[0] });
  };
  const isAnswer = ({ status }: ApiResponse): boolean =>
    !MAY_PASS.includes(status) || !!request.expects?.includes(status);

  let response = await send(request);
  if (isAnswer(response)) return response;
  if (
    request.path !== READYZ.path &&
    mayBeRefusal(response.status, response.message) &&
    (await send(READYZ)).status === 200
  ) {
    // The server may have become ready between the two requests.
    response = await send(request);
    if (isAnswer(response) || mayBeRefusal(response.status, response.message)) return response;
  }
  const because = `HTTP ${response.status}: ${response.message?.trim().split("\n").at(-1)}`;
  throw new TransientError(controlPlane.remote.label, { ...failure, because }, response.retryAfterMs);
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
    return retrying(access.task, Math.min(WEBHOOK_PATIENCE_MS, milliseconds(access.task.timeouts.retry)), async () => {
      const response = await this.controlPlanes.any("reach the API", (controlPlane) =>
        requestOn(controlPlane, request),
      );
      if (response.status < 300 || request.expects?.includes(response.status)) return response;
      const { message } = response;
      throw new (isWebhookDown(message) ? TransientError : HostError)(label, {
        problem: `the API refused ${request.method} ${request.path.split("?")[0]}`,
        because: message,
        next: adviceOnRefusal(message),
      });
    });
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

  apply(path: string, body: object, { isDryRun = false } = {}): Promise<ApiResponse> {
    const query = `fieldManager=pulumi-kubeadm&force=true&fieldValidation=Strict${isDryRun ? "&dryRun=All" : ""}`;
    return this.request({ method: "APPLY", path: `${path}?${query}`, body });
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

  podsOn(nodeName: string): Promise<Pod[]> {
    return this.list("/api/v1/pods", podSchema, { fieldSelector: `spec.nodeName=${nodeName}` });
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
export function apiOf(task: Task, clusterId: string, cluster: ClusterAccess, controlPlanes: Machine[]): Api {
  const live = task.run.declared.clusters.get(clusterId);
  const access = { task, ssh: (live?.inputs ?? cluster).ssh };
  return Api.through(access, cluster.name, live?.declared ?? controlPlanes);
}
