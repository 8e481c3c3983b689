// Gives a node something with a pod's addresses, to send packets from and to.
import { z } from "zod";
import { type Api, SYSTEM_PODS } from "../../clients/kubernetes";
import { milliseconds } from "../../config/values/duration";
import type { Pod } from "../../plan/objects";
import type { NodeHost } from "../../runtime/access";
import { look, nonEmptyLines } from "../../runtime/reads";
import { readUntil } from "../../runtime/waiting";
import { sh, stretched, using } from "../../scripts/script";
import { attachCheckEndpoint, LIFETIME_SECONDS, printPauseImage, stopCheckEndpoint } from "../cni-check";

export interface CheckEndpoint extends NodeHost {
  namespace: string;
  addresses: string[];
}

const testPodSchema = z.object({ status: z.object({ podIP: z.string().optional() }) });

export const CHECK_PREFIX = "pulumi-kubeadm-test-";

/** One that a killed check has left. */
export const isCheckPod = ({ metadata }: Pod): boolean =>
  metadata.namespace === "kube-system" && metadata.name.startsWith(CHECK_PREFIX);

const podName = (name: string, { machine }: NodeHost): string => `${name}-${machine.identity.token.slice(0, 8)}`;

/**  Returns the pod's address. */
async function startPod(api: Api, host: NodeHost, name: string): Promise<string> {
  const { remote, machine } = host;
  const image = (await look(remote, printPauseImage)).trim();
  const securityContext = {
    runAsNonRoot: true,
    runAsUser: 65535,
    allowPrivilegeEscalation: false,
    capabilities: { drop: ["ALL"] },
  };
  await api.create(SYSTEM_PODS, {
    metadata: { name: podName(name, host) },
    spec: {
      nodeName: machine.identity.nodeName,
      tolerations: [{ operator: "Exists" }],
      automountServiceAccountToken: false,
      terminationGracePeriodSeconds: 0,
      activeDeadlineSeconds: LIFETIME_SECONDS * api.task.slowness,
      containers: [{ name: "pause", image, securityContext }],
    },
  });
  const read = async (): Promise<string | undefined> =>
    (await api.get(`${SYSTEM_PODS}/${podName(name, host)}`, testPodSchema))?.status.podIP;
  const limitMs = Math.min(60_000 * api.task.slowness, milliseconds(api.task.timeouts.command));
  const address = await readUntil(api.task, limitMs, read, Boolean);
  if (address) return address;
  throw remote.error("cannot start a pod", "it was given no address", "See `kubectl get events -n kube-system`.");
}

/** Does without a pod where it can, which is quick and writes nothing to the cluster. */
export async function openCheckEndpoint(
  api: Api,
  host: NodeHost,
  name: string,
  usedPods: Set<NodeHost>,
): Promise<CheckEndpoint> {
  const attach = await attachCheckEndpoint(host.remote, name);
  if (!attach) usedPods.add(host);
  const script =
    attach ??
    using(
      "network-test",
      sh`${stopCheckEndpoint(name)}; listen_in_pod ${name} ${stretched(LIFETIME_SECONDS)} ${await startPod(api, host, name)}`,
    );
  const printed = await host.remote.run("connect a pod to its network", script);
  const [namespace = "", ...addresses] = nonEmptyLines(printed);
  return { ...host, namespace, addresses };
}

export async function closeCheckEndpoint(
  api: Api,
  host: NodeHost,
  name: string,
  usedPods: Set<NodeHost>,
): Promise<void> {
  await host.remote.attemptOnce(stopCheckEndpoint(name));
  if (usedPods.has(host)) await api.delete(`${SYSTEM_PODS}/${podName(name, host)}`);
}
