// Reads the cause of a failed init or join from the logs, minutes before kubeadm would time out on it.
import { isControlPlane, type NodeContext } from "../clients/node-context";
import { callEndpoint, endpointError, endpointGraceMs, isApiReady } from "../components/endpoint";
import { POD_NAMES } from "../config/values/components";
import { RERUN } from "../errors";
import { kubeletFailures, markTime, podFailure } from "../runtime/probes";
import { gather, nonEmptyLines } from "../runtime/reads";
import { sh } from "../scripts/script";
import { KUBELET_CONFIG, PKI_DIR, RUN_DIR } from "../stored/paths";

const BEGINNING_FILE = `${RUN_DIR}/kubeadm-began`;

/** The first thing that kubeadm's job does, so that older logs can be told from its own. */
export const noteBeginning = sh`if [ -e ${KUBELET_CONFIG} ]; then ${markTime}
  else since=$(date +%s); before=$(printf '%s\n' /var/log/pods/* end-of-list); fi
  printf '%s\n' "$since" "$before" >${BEGINNING_FILE}`;

/** Returns a check that throws as soon as the logs, since `noteBeginning`, show why kubeadm will fail. */
export function diagnosis(context: NodeContext, verb: "init" | "join"): () => Promise<void> {
  const { remote, cluster } = context;
  const marked = sh`{ read -r since; before=$(cat); } <${BEGINNING_FILE}`;
  let cutOffSince: number | undefined;
  return async () => {
    const seen = await gather(remote, {
      kubelet: sh`${marked}; ${kubeletFailures}`,
      pods: isControlPlane(context) ? sh`${marked}; ${podFailure(Object.values(POD_NAMES), 3)}` : sh`:`,
      endpoint:
        verb === "init"
          ? sh`${isApiReady({ ...context.machine.identity, nodeIp: "127.0.0.1" })} && ${callEndpoint(cluster.endpoint, sh`${PKI_DIR}/ca.crt`)} 2>&1`
          : sh`:`,
    });
    // A kubelet that has failed only once may still start.
    const repeatedFailure = nonEmptyLines(seen.kubelet).slice(1).at(-1);
    if (repeatedFailure)
      throw remote.error(
        "the kubelet does not start",
        remote.usefulEnd(repeatedFailure),
        `Check the node's kubelet and kubeletExtraArgs, ${RERUN}`,
      );
    if (seen.pods)
      throw remote.error(
        `cannot ${verb === "init" ? "start" : "join"} the cluster`,
        remote.usefulEnd(seen.pods),
        `Check that component's arguments, ${RERUN}`,
      );
    cutOffSince = seen.endpoint ? (cutOffSince ?? remote.task.run.now()) : undefined;
    if (cutOffSince && remote.task.run.now() - cutOffSince > endpointGraceMs(remote))
      throw endpointError(context, seen.endpoint);
  };
}
