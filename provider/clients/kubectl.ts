// Runs the cluster's own kubectl on a control plane, against that machine's API server.
import { apiServerUrl } from "../config/values/addresses";
import { type HostError, RERUN } from "../errors";
import { withoutQuotedObject } from "../plan/api-failure";
import { NO_PROXY, PRIVATE_DIR, type Script, sh, stretched } from "../scripts/script";
import { attemptOnMember } from "./control-planes";
import type { Api } from "./kubernetes";

export interface KubectlResult {
  stdout: string;
  /** 200, or 400 for any failure. */
  status: number;
  message: string;
  error?: HostError;
}

/** `script` calls `kubectl`, and may keep files in `$dir`. A failure reads "cannot <purpose>". */
export async function tryKubectl(api: Api, purpose: string, script: Script): Promise<KubectlResult> {
  const controlPlane = await api.readyControlPlane();
  const { remote, machine } = controlPlane;
  const { code, stdout, stderr } = await attemptOnMember(
    controlPlane,
    sh`${PRIVATE_DIR}; ${NO_PROXY}
    kubectl() {
      KUBERC=off command kubectl --kubeconfig /etc/kubernetes/admin.conf --cache-dir "$dir/cache" \
        --server ${apiServerUrl(machine.identity)} --request-timeout ${stretched(60)}s "$@"
    }
    ${script}`,
  );
  if (code === 0) return { stdout, status: 200, message: "" };
  const message = withoutQuotedObject(stderr);
  return {
    stdout,
    status: 400,
    message,
    error: remote.error(`cannot ${purpose}`, remote.usefulEnd(message), `Fix that, ${RERUN}`),
  };
}

/** Returns what `script` prints. */
export async function withKubectl(api: Api, purpose: string, script: Script): Promise<string> {
  const { stdout, error } = await tryKubectl(api, purpose, script);
  if (error) throw error;
  return stdout;
}
