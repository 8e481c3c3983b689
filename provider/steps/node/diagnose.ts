// Reads the cause of a failure from the logs, minutes before kubeadm would time out on it.
import { PKI_DIR } from "../../config/paths";
import { RERUN } from "../../errors";
import { gather } from "../../ssh/files";
import { usefulEnd } from "../../ssh/log";
import { type Script, sh } from "../../ssh/script";
import { isControlPlane, type NodeContext } from "./context";
import { callEndpoint, endpointError, endpointGraceMs, isApiReady } from "./endpoint";

const BAD_FLAG = 'unknown (shorthand )?flag|flag provided but not defined|invalid (argument|value) ".*" for ';
const STATIC_PODS = sh`/var/log/pods/kube-system_kube-apiserver-* /var/log/pods/kube-system_kube-controller-manager-* /var/log/pods/kube-system_kube-scheduler-* /var/log/pods/kube-system_etcd-*`;

/** A bad flag is final at once. Anything else gets three restarts, as a component may start before one it needs. */
const crashedComponent = (since: string): Script => sh`
  for log in $(find ${STATIC_PODS} -name '*.log' -newermt @${since} 2>/dev/null); do
    if grep -Eq ${BAD_FLAG} "$log"; then cause=$(grep -Em 1 ${BAD_FLAG} "$log")
    elif [ -e "\${log%/*}/$(($(basename "$log" .log) + 1)).log" ] && [ "$(basename "$log" .log)" -ge 2 ]; then cause=$(tail -n 3 "$log")
    else continue; fi
    basename "\${log%/*}"; printf '%s\n' "$cause" | cut -d ' ' -f 4-; break
  done`;

/** Until kubeadm has written its files, a kubelet fails for want of them. */
export const kubeletFailures = (since: string): Script =>
  sh`journalctl -u kubelet --since @${since} -o cat --no-pager | grep -E 'command failed|Failed to start|^Error: |^panic: ' | grep -Ev '(config.yaml|kubelet.conf): no such file'`;

/** Returns a check that throws once the cause of a failure since now is known. */
export async function diagnosis(context: NodeContext, verb: "init" | "join"): Promise<() => Promise<void>> {
  const { remote, cluster } = context;
  const since = (await remote.run("read its clock", sh`date +%s`)).trim();
  let cutOffSince: number | undefined;
  return async () => {
    const seen = await gather(remote, {
      kubelet: kubeletFailures(since),
      component: isControlPlane(context) ? crashedComponent(since) : sh`:`,
      endpoint:
        verb === "init"
          ? sh`${isApiReady("127.0.0.1")} && ${callEndpoint(cluster.endpoint, sh`${PKI_DIR}/ca.crt`)} 2>&1`
          : sh`:`,
    });
    const failures = seen.kubelet.trim().split("\n");
    if (failures.length >= 2) {
      throw remote.error(
        "the kubelet does not start",
        usefulEnd(failures.at(-1)!),
        `Check the node's kubelet and kubeletExtraArgs, ${RERUN}`,
      );
    }
    if (seen.component) {
      const [name, ...cause] = seen.component.split("\n");
      throw remote.error(`${name} does not start`, usefulEnd(cause.join("\n")), `Check its extraArgs, ${RERUN}`);
    }
    cutOffSince = seen.endpoint ? (cutOffSince ?? Date.now()) : undefined;
    if (cutOffSince && Date.now() - cutOffSince > endpointGraceMs(remote)) throw endpointError(context, seen.endpoint);
  };
}
