// What `kubeadm init` and `kubeadm join` share.
import { isControlPlane, type NodeContext } from "../clients/node-context";
import { isApiReady } from "../components/endpoint";
import { keepKubeletConfig } from "../components/kubelet-config";
import { type Registration, withTimeouts } from "../config/render/kubeadm";
import { toYaml } from "../config/render/yaml";
import { type ApiServerAddress, apiServerUrl } from "../config/values/addresses";
import { runJob } from "../runtime/jobs";
import { markIncomplete } from "../runtime/machine-record";
import { CURL, lines, NO_PROXY, type Script, sh } from "../scripts/script";
import { AFTER_JOIN_MARKER, INCOMPLETE_MARKER, KUBELET_CERTIFICATE, RECORD_DIR } from "../stored/paths";
import { diagnosis, noteBeginning } from "./diagnose";

export const registration = ({ machine, settings }: NodeContext): Registration => ({
  ...machine.identity,
  ...settings,
});

const endIfCertified = sh`[ ! -e ${KUBELET_CERTIFICATE} ] || exit 0`;
const restartKubeletWhen = (test: Script): Script =>
  sh`until ${test}; do ${endIfCertified}; sleep 0.3; done; ${endIfCertified}; systemctl restart kubelet`;

/**
 * A joining control plane's kubelet asks its own API server for a certificate, and backs off for seconds while that
 * starts. So the kubelet is restarted at the server's first answer, and if that did not help, once the server is ready.
 */
const hurryKubelet = (server: ApiServerAddress): Script => sh`(
  ${restartKubeletWhen(sh`${CURL} -k -m 2 -o /dev/null ${apiServerUrl(server)} 2>/dev/null`)}
  for try in $(seq 20); do ${endIfCertified}; sleep 0.2; done
  ${restartKubeletWhen(isApiReady(server))}
) &
helper=$!; trap 'kill $helper 2>/dev/null || true; rm -rf "$PRIVATE"' EXIT`;

export const markComplete = sh`rm -f ${INCOMPLETE_MARKER}; sync ${RECORD_DIR}`;

export interface KubeadmOptions {
  flags?: string[];
  /** A document for kubeadm's standard input. */
  input?: object;
  /** Runs just before kubeadm. */
  prelude?: Script;
  /** Runs just after kubeadm. */
  sequel?: Script;
  /** Runs once all is on disk. By default, it makes the machine count as a member. */
  ending?: Script;
  /** Called every few seconds. If it throws, kubeadm is stopped. */
  watch?: () => void;
}

export async function runKubeadm(
  context: NodeContext,
  verb: "init" | "join",
  given: object[],
  { flags = [], input, prelude, sequel, ending = markComplete, watch }: KubeadmOptions = {},
): Promise<void> {
  const { remote, machine } = context;
  const documents = given.map((document) => withTimeouts(document, remote.task.slowness));
  const diagnose = diagnosis(context, verb);
  const script = lines([
    noteBeginning,
    markIncomplete,
    NO_PROXY,
    prelude,
    sh`: >${AFTER_JOIN_MARKER}; printf %s ${toYaml(...documents)} >"$PRIVATE/kubeadm.yaml"`,
    verb === "join" && isControlPlane(context) && hurryKubelet(machine.identity),
    input && sh`printf %s ${toYaml(input)} >"$PRIVATE/input.yaml"`,
    sh`kubeadm ${verb} --config "$PRIVATE/kubeadm.yaml" ${flags} ${input ? sh`<"$PRIVATE/input.yaml"` : []}`,
    sequel,
    keepKubeletConfig,
    // kubeadm's files must reach the disk before the marker's removal does.
    sh`sync -f /etc/kubernetes /var/lib/kubelet`,
    ending,
  ]);
  await runJob(remote, {
    name: verb,
    purpose: verb === "init" ? "start the cluster" : "join the cluster",
    script,
    watch: () => diagnose().then(watch),
  });
}
