import { milliseconds } from "../../config/duration";
import { HostError, RERUN } from "../../errors";
import { isReady, type Pod, podName, readiness } from "../../plan/objects";
import { outlast } from "../../waiting";
import type { Api } from "../cluster/api";

const HOPELESS = ["ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"];
const RESTART_LIMIT = 4;

function lastingFailure(pod: Pod): string | undefined {
  const { restartCount = 0, state } = pod.status.containerStatuses?.[0] ?? {};
  const { reason = "", message = "" } = state?.waiting ?? {};
  const isLasting = HOPELESS.includes(reason) || (reason === "CrashLoopBackOff" && restartCount >= RESTART_LIMIT);
  return isLasting ? `${podName(pod)} on ${pod.spec.nodeName}: ${reason}: ${message}` : undefined;
}

/** Waits until these nodes are Ready. With kube-proxy, also until Services work on them and DNS runs. */
export async function awaitNetwork(api: Api, nodeNames: string[], hasKubeProxy: boolean): Promise<void> {
  const { label, access } = api.controlPlanes;
  const fail = (because: string): HostError =>
    new HostError(label, {
      problem: "the pod network is not up",
      because,
      next: `See \`kubectl describe\` and \`kubectl logs\` of it, ${RERUN}`,
    });
  const obstacle = async (): Promise<string | undefined> => {
    const [nodes, pods] = await Promise.all([
      api.nodes(),
      api.list<Pod>("/api/v1/namespaces/kube-system/pods", { labelSelector: "k8s-app in (kube-dns,kube-proxy)" }),
    ]);
    const unready = nodes.find((node) => nodeNames.includes(node.metadata.name) && !isReady(node));
    if (unready) return `the Node ${unready.metadata.name} is not Ready: ${readiness(unready)?.message}`;
    if (!hasKubeProxy) return undefined;
    const ofApp = (app: string): Pod[] => pods.filter(({ metadata }) => metadata.labels?.["k8s-app"] === app);
    const proxies = ofApp("kube-proxy").filter(({ spec }) => nodeNames.includes(spec.nodeName ?? ""));
    const dns = ofApp("kube-dns");
    const awaited = [...proxies.filter((pod) => !isReady(pod)), ...(dns.some(isReady) ? [] : dns)];
    const lasting = awaited.map(lastingFailure).find(Boolean);
    if (lasting) throw fail(lasting);
    return awaited[0] && `${podName(awaited[0])} is not ready`;
  };
  const remaining = await outlast(milliseconds(access.operation.timeouts.retry), async () => {
    const waitingFor = await obstacle();
    if (waitingFor) await access.operation.report(`waiting: ${waitingFor.split(":")[0]}`);
    return waitingFor;
  });
  if (remaining) throw fail(remaining);
}
