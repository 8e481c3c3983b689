// One request to one control plane's API server: over a forwarded connection, or else with curl on that machine.
import { stringify } from "lossless-json";
import { z } from "zod";
import { apiPortOf, apiServerUrl } from "../config/values/addresses";
import { HostError, RERUN, TransientError } from "../errors";
import { mayBeRefusal } from "../plan/api-failure";
import type { NodeHost } from "../runtime/access";
import { CURL, PRIVATE_DIR, type Script, sh, stretched } from "../scripts/script";
import { mayBeFullDisk } from "../ssh/disks";
import type { Forwarded, HttpRequest, HttpResponse } from "../ssh/transport";
import { parseJson } from "../stored/json";
import { CA_FILE, PKI_DIR } from "../stored/paths";
import { attemptOnMember, requestFrom } from "./control-planes";

export interface ApiRequest {
  /** PATCH is a JSON merge patch, and APPLY a server-side apply. */
  method: "GET" | "POST" | "PATCH" | "APPLY" | "DELETE";
  path: string;
  body?: object;
  /** HTTP error statuses that the caller handles itself. */
  expects?: number[];
  /** The field manager of an Addon or the network, whose own webhooks must not stop the request while they are down. */
  owner?: string;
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

const printAdminCredential = embeddedCredential("/etc/kubernetes/admin.conf");

export function requestFromApiServer(controlPlane: NodeHost, request: HttpRequest): Promise<Forwarded> {
  const { identity } = controlPlane.machine;
  const service = { port: apiPortOf(identity), printCa: sh`cat ${CA_FILE}`, printClient: printAdminCredential };
  return requestFrom(controlPlane, identity.nodeIp, service, request);
}

const ANSWER_SECONDS = 20;

function httpRequestOf({ method, path, body }: ApiRequest): HttpRequest {
  const patchType = PATCH_TYPES[method];
  const content = body && {
    headers: { "Content-Type": `application/${patchType ?? "json"}` },
    // A manifest may have integers that JSON.stringify cannot write.
    body: method === "APPLY" ? stringify(body) : JSON.stringify(body),
  };
  return { method: patchType ? "PATCH" : method, path, seconds: ANSWER_SECONDS, ...content };
}

/** The request as a curl command, which prints the answer with its headers. */
export function adminRequest(server: string, request: ApiRequest): Script {
  const { method, path, headers = {}, body } = httpRequestOf(request);
  const content = body ? ["-H", `Content-Type: ${headers["Content-Type"]}`, "--data-binary", "@-"] : [];
  return sh`${PRIVATE_DIR}
    ${printAdminCredential} >"$dir/admin.pem"
    printf %s ${body ?? ""} | ${CURL} -i -m ${stretched(ANSWER_SECONDS)} --connect-timeout ${stretched(2)} --cacert ${PKI_DIR}/ca.crt --cert "$dir/admin.pem" \
      -X ${method} -H Expect: ${content} ${server + path}`;
}

function apiResponseOf({ status, headers, text }: HttpResponse): ApiResponse {
  const body = headers["content-type"]?.includes("json") ? parseJson(z.unknown(), text) : undefined;
  const { message, details } = body === undefined ? { message: text } : (statusSchema.safeParse(body).data ?? {});
  return {
    status,
    body,
    message,
    cause: details?.causes?.[0]?.message,
    retryAfterMs: (Number(headers["retry-after"]) || 0) * 1000,
    date: new Date(headers.date?.toString() ?? Date.now()),
  };
}

/** Parses what `adminRequest` prints. */
export function parseResponse(printed: string): ApiResponse {
  const end = printed.indexOf("\r\n\r\n");
  const fields = [...printed.slice(0, end).matchAll(/^([\w-]+): (.*)$/gm)];
  const headers = Object.fromEntries(fields.map(([, name = "", value]) => [name.toLowerCase(), value]));
  return apiResponseOf({ status: Number(printed.split(" ", 2)[1]), headers, text: printed.slice(end + 4) });
}

/** The body of the answer to a GET of `path`. `where` names the host or the cluster in an error. */
export function bodyOf<T>(where: string, path: string, { body }: Pick<ApiResponse, "body">, schema: z.ZodType<T>): T {
  const parsed = schema.safeParse(body);
  if (parsed.success) return parsed.data;
  throw new HostError(where, {
    problem: `cannot understand the API's answer to GET ${path}`,
    next: `Check that the API server is what answers on its port, ${RERUN}`,
  });
}

export const READYZ: ApiRequest = { method: "GET", path: "/readyz" };

/** Throws a TransientError if the server is out of order. Any other answer is returned, a refusal too. */
export async function requestOn(controlPlane: NodeHost, request: ApiRequest): Promise<ApiResponse> {
  const failure = {
    problem: "the API server does not answer",
    next: `Look at its log in /var/log/pods there, ${RERUN}`,
  };
  const send = async (sent: ApiRequest): Promise<ApiResponse> => {
    const forwarded = await requestFromApiServer(controlPlane, httpRequestOf(sent));
    if (typeof forwarded === "object") return apiResponseOf(forwarded);
    if (forwarded === "timed out")
      throw new TransientError(controlPlane.remote.label, { ...failure, because: "the request timed out" });
    const { code, stdout, stderr } = await attemptOnMember(
      controlPlane,
      adminRequest(apiServerUrl(controlPlane.machine.identity), sent),
    );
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
