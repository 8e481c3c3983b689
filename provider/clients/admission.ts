// Keeps an add-on from locking the program out. Its webhook may judge the ConfigMaps in which the program keeps its records, or the
// very objects that would bring its server back.
import { posix } from "node:path";
import { z } from "zod";
import { admissionBlockerIn, isWebhookDown } from "../plan/api-failure";
import { FIELD_MANAGER, isProgramManager, managedFieldsSchema } from "../plan/manifests";
import { oneAtATime } from "../runtime/concurrency";
import { readUntil } from "../runtime/waiting";
import type { ApiRequest, ApiResponse } from "./api-request";
import type { Api } from "./kubernetes";

const GROUP = "admissionregistration.k8s.io";
const KINDS = {
  validatingwebhookconfigurations: "ValidatingWebhookConfiguration",
  mutatingwebhookconfigurations: "MutatingWebhookConfiguration",
  validatingadmissionpolicies: "ValidatingAdmissionPolicy",
};
/** The name of the match condition, and of its field manager. */
const EXEMPTION = "exemption-of-pulumi-kubeadm";
/** How long an API server may take to notice the exemption. */
const NOTICE_MS = 15_000;
const RECORD = /^\/api\/v1\/namespaces\/kube-system\/(configmaps|secrets)\/pulumi-kubeadm-/;

const configurationSchema = z.object({
  metadata: z.object({ name: z.string(), uid: z.string(), managedFields: managedFieldsSchema }),
  webhooks: z.array(z.object({ name: z.string() })).optional(),
});
type Configuration = z.output<typeof configurationSchema> & { resource: string; kind: string };

type Request = Pick<ApiRequest, "path" | "owner">;
type Answer = Pick<ApiResponse, "status" | "message">;

export const mayBeExempted = ({ method, path, owner }: ApiRequest): boolean =>
  method !== "GET" && (RECORD.test(path) || !!owner);

/** Only what the program itself has applied is ever changed. */
async function blockersOf(api: Api, request: Request, { status, message }: Answer): Promise<Configuration[]> {
  const name = status >= 300 && admissionBlockerIn(message);
  const isRecord = RECORD.test(request.path);
  if (!name || !(isRecord || isWebhookDown(message))) return [];
  const mayPass = ({ manager }: { manager: string }): boolean =>
    isRecord ? isProgramManager(manager) : [request.owner, FIELD_MANAGER].includes(manager);
  const found: Configuration[] = [];
  for (const [resource, kind] of Object.entries(KINDS))
    for (const one of await api.list(`/apis/${GROUP}/v1/${resource}`, configurationSchema))
      if (
        (one.webhooks ?? [one.metadata]).some((hook) => hook.name === name) &&
        one.metadata.managedFields.some(mayPass)
      )
        found.push({ ...one, resource, kind });
  return found;
}

/** Exempts the object of that name, for those who could delete the whole configuration anyway. With no name, takes that back. */
function exempt(
  api: Api,
  { resource, kind, metadata, webhooks }: Configuration,
  objectName?: string,
): Promise<unknown> {
  const expression = `!(has(request.name) && request.name == ${JSON.stringify(objectName)} && authorizer.group("${GROUP}").resource("${resource}").check("delete").allowed())`;
  const matchConditions = [{ name: EXEMPTION, expression }];
  const fields = webhooks
    ? { webhooks: webhooks.map(({ name }) => ({ name, matchConditions })) }
    : { spec: { matchConditions } };
  const body = { apiVersion: `${GROUP}/v1`, kind, metadata: { name: metadata.name, uid: metadata.uid } };
  const path = `/apis/${GROUP}/v1/${resource}/${metadata.name}`;
  return api.apply(path, { ...body, ...(objectName && fields) }, { manager: EXEMPTION, expects: [404, 409] });
}

/** `send` tries the request once, and returns any answer. `first` is its first. */
export async function despiteAdmission<Response extends Answer>(
  api: Api,
  request: Request,
  first: Response,
  send: () => Promise<Response>,
): Promise<Response> {
  const { task } = api;
  const objectName = decodeURIComponent(posix.basename(request.path.split("?")[0]!));
  const exempted: Configuration[] = [];
  const sendExempted = async (refusal: Response): Promise<Response> => {
    const blockers = (await blockersOf(api, request, refusal)).filter(
      ({ metadata }) => !exempted.some((other) => other.metadata.uid === metadata.uid),
    );
    if (blockers.length === 0) return refusal;
    exempted.push(...blockers);
    for (const blocker of blockers) await exempt(api, blocker, objectName);
    const isPast = ({ message }: Response): boolean =>
      admissionBlockerIn(message) !== admissionBlockerIn(refusal.message);
    return sendExempted(await readUntil(task, NOTICE_MS * task.slowness, send, isPast, 100));
  };
  if (first.status < 300 || !admissionBlockerIn(first.message)) return first;
  return oneAtATime(task.run, EXEMPTION, () =>
    sendExempted(first).finally(async () => {
      for (const blocker of exempted) await exempt(api, blocker);
    }),
  );
}
