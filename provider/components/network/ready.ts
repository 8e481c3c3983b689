// Waits for the pod network to work.
import type { Api } from "../../clients/kubernetes";
import { milliseconds } from "../../config/values/duration";
import { HostError, RERUN } from "../../errors";
import { isReady, type Pod, podName, podSchema, readiness } from "../../plan/objects";
import { lastingFailure } from "../../plan/workloads";
import { pollUntil } from "../../runtime/waiting";

const POLL_MS = 250;

/** Waits until these nodes and their kube-proxy pods are Ready, and with `awaitsDns` until a DNS pod is too. */
export async function awaitNetwork(api: Api, nodeNames: string[], awaitsDns: boolean): Promise<void> {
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
      api.list("/api/v1/namespaces/kube-system/pods", podSchema, { labelSelector: "k8s-app in (kube-dns,kube-proxy)" }),
    ]);
    const unready = nodes.find((node) => nodeNames.includes(node.metadata.name) && !isReady(node));
    if (unready) return `the Node ${unready.metadata.name} is not Ready: ${readiness(unready)?.message}`;
    const ofApp = (app: string): Pod[] => pods.filter(({ metadata }) => metadata.labels?.["k8s-app"] === app);
    const proxies = ofApp("kube-proxy").filter(({ spec }) => nodeNames.includes(spec.nodeName ?? ""));
    const dns = awaitsDns ? ofApp("kube-dns") : [];
    const awaited = [...proxies.filter((pod) => !isReady(pod)), ...(dns.some(isReady) ? [] : dns)];
    const lasting = awaited.map(lastingFailure).find(Boolean);
    if (lasting) throw fail(lasting);
    return awaited[0] && `${podName(awaited[0])} is not ready`;
  };
  const remaining = await pollUntil(
    api.task,
    milliseconds(access.task.timeouts.retry),
    async () => {
      const waitingFor = await obstacle();
      if (waitingFor) await access.task.report(`waiting: ${waitingFor.split(":")[0]}`);
      return waitingFor;
    },
    POLL_MS,
  );
  if (remaining) throw fail(remaining);
}
