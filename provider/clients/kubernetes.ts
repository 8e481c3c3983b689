// The Kubernetes API, called with curl on a control plane: the provider needs no route to it.
import { API_PORT, httpsUrl } from "../config/values/addresses";
import { milliseconds } from "../config/values/duration";
import type { Machine } from "../config/machine";
import { PKI_DIR } from "../stored/paths";
import { HostError, RERUN, TransientError } from "../errors";
import { adviceOnRefusal, isWebhookDown, mayBeRefusal } from "../plan/api-failure";
import type { KubeNode, Pod } from "../plan/objects";
import { mayBeFullDisk } from "../ssh/disks";
import { usefulEnd } from "../ssh/log";
import { CURL, PRIVATE_DIR, type Script, sh } from "../scripts/script";
import { retrying } from "../runtime/waiting";
import type { Access } from "../runtime/access";
import { attemptOnMember, ControlPlanes, type NodeHost } from "./control-planes";

export interface ApiRequest {
  /** PATCH is a JSON merge patch, and APPLY a server-side apply. */
  method: "GET" | "POST" | "PATCH" | "APPLY" | "DELETE";
  path: string;
  body?: object;
  /** Failures that the caller deals with itself. */
  expects?: number[];
}

export interface ApiResponse<T> {
  status: number;
  body: T;
  retryAfterMs: number;
  /** By the server's clock. */
  date: Date;
}

export interface Status {
  message?: string;
  details?: { causes?: { reason?: string; message: string }[] };
}

/** 401 and 403 come from a server that is still starting, too. */
const MAY_PASS = [401, 403, 408, 429, 500, 502, 503, 504];

/** Prints a kubeconfig's certificate and key. */
export const embeddedCredential = (kubeconfig: string): Script =>
  sh`sed -nE 's/^ *client-(certificate|key)-data: //p' ${kubeconfig} | base64 -d`;

export function adminRequest(server: string, { method, path, body }: ApiRequest): Script {
  const patchType = { PATCH: "merge-patch+json", APPLY: "apply-patch+yaml" }[method as string];
  const type = `application/${patchType ?? "json"}`;
  return sh`${PRIVATE_DIR}
    ${embeddedCredential("/etc/kubernetes/admin.conf")} >"$dir/admin.pem"
    printf %s ${body ? JSON.stringify(body) : ""} | ${CURL} -i -m 20 --connect-timeout 2 --cacert ${PKI_DIR}/ca.crt --cert "$dir/admin.pem" \
      -X ${patchType ? "PATCH" : method} -H Expect: ${body ? ["-H", `Content-Type: ${type}`, "--data-binary", "@-"] : []} ${server + path}`;
}

export function parseResponse<T>(printed: string): ApiResponse<T> {
  const end = printed.indexOf("\r\n\r\n");
  const header = (name: string): string | undefined =>
    new RegExp(`^${name}: (.*)$`, "im").exec(printed.slice(0, end))?.[1];
  const text = printed.slice(end + 4);
  return {
    status: Number(printed.split(" ", 2)[1]),
    body: (header("content-type")?.includes("json") ? JSON.parse(text) : { message: text }) as T,
    retryAfterMs: (Number(header("retry-after")) || 0) * 1000,
    date: new Date(header("date") ?? Date.now()),
  };
}

const READYZ: ApiRequest = { method: "GET", path: "/readyz" };
const WEBHOOK_PATIENCE_MS = 15_000;

/** Throws a TransientError if the server is out of order. Any other answer is returned, a refusal too. */
export async function requestOn<T>(controlPlane: NodeHost, request: ApiRequest): Promise<ApiResponse<T>> {
  const failure = {
    problem: "the API server does not answer",
    next: `Look at its log in /var/log/pods there, ${RERUN}`,
  };
  const server = httpsUrl(controlPlane.machine.identity.nodeIp, API_PORT);
  const send = async (sent: ApiRequest): Promise<ApiResponse<T & Status>> => {
    const { code, stdout, stderr } = await attemptOnMember(controlPlane, adminRequest(server, sent));
    if (code === 0) return parseResponse(stdout);
    if (stderr && mayBeFullDisk(stderr))
      throw await controlPlane.remote.commandError("cannot call the API", usefulEnd(stderr), code);
    throw new TransientError(controlPlane.remote.label, { ...failure, because: stderr.split("\n")[0] });
  };
  const isAnswer = ({ status }: ApiResponse<T>): boolean =>
    !MAY_PASS.includes(status) || !!request.expects?.includes(status);

  let response = await send(request);
  if (isAnswer(response)) return response;
  if (
    request.path !== READYZ.path &&
    mayBeRefusal(response.status, response.body.message) &&
    (await send(READYZ)).status === 200
  ) {
    // The server may have become ready between the two requests.
    response = await send(request);
    if (isAnswer(response) || mayBeRefusal(response.status, response.body.message)) return response;
  }
  const because = `HTTP ${response.status}: ${response.body.message?.trim().split("\n").at(-1)}`;
  throw new TransientError(controlPlane.remote.label, { ...failure, because }, response.retryAfterMs);
}

export class Api {
  constructor(readonly controlPlanes: ControlPlanes) {}

  static through(access: Access, clusterName: string, machines: Machine[]): Api {
    return new Api(new ControlPlanes(access, clusterName, machines));
  }

  request<T = Status>(request: ApiRequest): Promise<ApiResponse<T>> {
    const { label, access } = this.controlPlanes;
    return retrying(Math.min(WEBHOOK_PATIENCE_MS, milliseconds(access.task.timeouts.retry)), async () => {
      const response = await this.controlPlanes.any("reach the API", (controlPlane) =>
        requestOn<T>(controlPlane, request),
      );
      if (response.status < 300 || request.expects?.includes(response.status)) return response;
      const { message } = response.body as Status;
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
    return this.controlPlanes.round("reach the API", ask).then(
      () => true,
      (error: unknown) => (error instanceof HostError ? false : Promise.reject(error as Error)),
    );
  }

  apply<T = Status>(
    path: string,
    body: object,
    { isDryRun = false, expects = [] as number[] } = {},
  ): Promise<ApiResponse<T>> {
    const query = `fieldManager=pulumi-kubeadm&force=true&fieldValidation=Strict${isDryRun ? "&dryRun=All" : ""}`;
    return this.request({ method: "APPLY", path: `${path}?${query}`, body, expects });
  }

  async get<T>(path: string): Promise<T | undefined> {
    const { status, body } = await this.request<T>({ method: "GET", path, expects: [404] });
    return status === 404 ? undefined : body;
  }

  async list<T>(path: string, query: Record<string, string> = {}): Promise<T[]> {
    return (
      await this.request<{ items: T[] }>({ method: "GET", path: `${path}?${new URLSearchParams(query).toString()}` })
    ).body.items;
  }

  /** A conflict means that an earlier try arrived. */
  async create(path: string, body: object): Promise<void> {
    await this.request({ method: "POST", path, body, expects: [409] });
  }

  async delete(path: string, uid?: string): Promise<void> {
    await this.request({ method: "DELETE", path, body: { preconditions: { uid } }, expects: [404, 409] });
  }

  node(name: string): Promise<KubeNode | undefined> {
    return this.get(`/api/v1/nodes/${name}`);
  }

  nodes(): Promise<KubeNode[]> {
    return this.list("/api/v1/nodes");
  }

  podsOn(nodeName: string): Promise<Pod[]> {
    return this.list("/api/v1/pods", { fieldSelector: `spec.nodeName=${nodeName}` });
  }

  /** Patches the Node, as it was `seen` or else read now, and again if someone else wrote in between. */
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
