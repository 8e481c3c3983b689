// The Kubernetes API, called with a node's own credential.
import { z } from "zod";
import { type HostError, RERUN } from "../errors";
import type { Remote } from "../runtime/remote";
import { CURL, PRIVATE_DIR, sh, stretched } from "../scripts/script";
import { parseJson } from "../stored/json";
import { KUBELET_CERTIFICATE, PKI_DIR } from "../stored/paths";
import { bodyOf, embeddedCredential } from "./api-request";

export const KUBELET_CONF = "/etc/kubernetes/kubelet.conf";
export const kubeletCredential = sh`{ cat ${KUBELET_CERTIFICATE} 2>/dev/null || ${embeddedCredential(KUBELET_CONF)}; }`;

export const kubeletServer = sh`sed -n 's/^ *server: //p' ${KUBELET_CONF}`;

/** Every node may read its own Node and kubeadm's ConfigMap. Returns the failure, if the API does not answer the node. */
export async function askAsKubelet<T>(remote: Remote, path: string, schema: z.ZodType<T>): Promise<T | HostError> {
  const { code, stdout, stderr } = await remote.attempt(sh`${PRIVATE_DIR}; ${kubeletCredential} >"$dir/pem"
    ${CURL} -f -m ${stretched(10)} --cacert ${PKI_DIR}/ca.crt --cert "$dir/pem" "$(${kubeletServer})"${path}`);
  if (code === 0) return bodyOf(remote.label, path, { body: parseJson(z.unknown(), stdout) }, schema);
  const next = `It needs curl, a valid kubelet certificate and a working API. Fix that, ${RERUN}`;
  return remote.error(`cannot be adopted, since it cannot read ${path}`, remote.usefulEnd(stderr), next);
}
