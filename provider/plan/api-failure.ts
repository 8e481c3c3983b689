// Tells a temporary API server failure from a rejected request. Both may come as a 403 or a 500.
import { RERUN } from "../errors";

/** Transient errors, which a ready API server returns while etcd elects a leader or a controller catches up. */
const PASSING =
  /etcdserver: (?!mvcc: database space)|rpc error|context (deadline exceeded|canceled)|not yet ready|being terminated|is terminating|status unknown for quota|could not be completed at this time/;

/** An admission webhook's server may be only restarting. */
export const isWebhookDown = (message = ""): boolean => message.includes("failed calling webhook");

/** The name of the webhook or the admission policy that has turned a request away. */
export const admissionBlockerIn = (message = ""): string | undefined =>
  /(?:failed calling webhook "|admission webhook "|ValidatingAdmissionPolicy ')([^"']+)/.exec(message)?.[1];

/** Whether the answer is final, provided that the server which gave it is ready. */
export const mayBeRefusal = (status: number, message = ""): boolean =>
  (status === 403 || status === 500) && (isWebhookDown(message) || !PASSING.test(message));

export function adviceOnRefusal(message = ""): string {
  if (isWebhookDown(message)) return `Bring that webhook's server back, or delete its configuration, ${RERUN}`;
  if (message.includes("field is immutable"))
    return `Put that field back. Or, if the object may be created anew, delete it with kubectl, ${RERUN}`;
  if (message.includes("database space exceeded"))
    return "etcd has raised its NOSPACE alarm. `pulumi up --refresh` compacts it. If that is not enough, raise --quota-backend-bytes in etcd.extraArgs.";
  return `Fix that, ${RERUN}`;
}

/** kubectl quotes a patch that was refused, and the API server the patched object. Either may hold a secret, and would push the cause out of view. */
export const withoutQuotedObject = (complaint: string): string =>
  complaint
    .replace(/error when applying patch:\n[^]*?\nfor: "STDIN": /g, "")
    .replace(/patch: Invalid value: "(?:[^"\\]|\\.)*": /g, "");
