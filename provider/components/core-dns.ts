// Configures, spreads and removes CoreDNS.
import { isDeepStrictEqual } from "node:util";
import { bodyOf } from "../clients/api-request";
import { kubeadmWith } from "../clients/kubeadm";
import { Api, lastWordsOf, podPath, SYSTEM_CONFIG_MAPS, SYSTEM_PODS } from "../clients/kubernetes";
import { localConfiguration } from "../config/render/kubeadm";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import type { CoreDns } from "../config/schema/core-dns";
import { milliseconds } from "../config/values/duration";
import { omit, pick, unique } from "../config/values/objects";
import { HostError, messageOf, orIfHostError, RERUN } from "../errors";
import {
  addedFiles,
  adoptionDnsPatch,
  configMapOf,
  corefileConfigMap,
  corefileOf,
  crowdedPod,
  type DnsDeployment,
  dnsPatch,
  dnsPlaces,
  type DnsSettings,
} from "../plan/core-dns";
import { configMapSchema, isReady, type Pod, podSchema, servedObject, withSpecAndStatus } from "../plan/objects";
import { containerFailure, FailureJudge, whyUnscheduled } from "../plan/pod-failures";
import { rollOutObstacle } from "../plan/workloads";
import { onEach, together } from "../runtime/concurrency";
import { begin } from "../runtime/step";
import { UndoneError } from "../runtime/transaction";
import { pollUntil, readUntil } from "../runtime/waiting";
import { shaped } from "../stored/json";
import { COREFILE_LABEL, OWNED_ANNOTATION } from "../stored/names";
import { storedConfiguration } from "./kubeadm-config";
import { podsOf } from "./manifests/workload-pods";

export const COREDNS = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";

const SERVICES = "/api/v1/namespaces/kube-system/services";
export const KUBEADM_COREFILE = `${SYSTEM_CONFIG_MAPS}/coredns`;
export const DNS_OBJECTS = [COREDNS, `${SERVICES}/kube-dns`, KUBEADM_COREFILE];
export const deploymentSchema = shaped<DnsDeployment>(withSpecAndStatus);

const dnsPods = (api: Api): Promise<Pod[]> => api.list(SYSTEM_PODS, podSchema, { labelSelector: "k8s-app=kube-dns" });

/** Only a convenience, so a failure is no error. */
export async function spreadDns(api: Api): Promise<void> {
  const move = async (): Promise<void> => {
    const pods = await dnsPods(api);
    const pod =
      unique(pods.map(({ spec }) => spec.nodeName)).length < pods.length && crowdedPod(pods, await api.nodes());
    if (!pod) return;
    await api.task.report(`move a DNS pod off ${pod.spec.nodeName}`);
    const body = { preconditions: { uid: pod.metadata.uid }, gracePeriodSeconds: isReady(pod) ? undefined : 1 };
    await api.request({ method: "DELETE", path: podPath(pod), body, expects: [404, 409] });
    await readUntil(
      api.task,
      15_000 * api.task.slowness,
      () => api.has(podPath(pod)),
      (isThere) => !isThere,
      200,
    );
  };
  await move().catch(orIfHostError(undefined));
}

/** Binds the pods that wait for a network to some of the named Nodes. Only a convenience, so a failure is no error. */
export async function placeDnsApart(api: Api, nodeNames: string[]): Promise<void> {
  const place = async (): Promise<void> => {
    const [pods, nodes] = await together(dnsPods(api), api.nodes());
    const ours = nodes.filter(({ metadata }) => nodeNames.includes(metadata.name));
    await onEach(dnsPlaces(pods, ours), ({ pod, nodeName }) =>
      api.create(`${podPath(pod)}/binding`, {
        metadata: pick(pod.metadata, ["name", "uid"]),
        target: { name: nodeName },
      }),
    );
  };
  if (nodeNames.length > 1) await place().catch(orIfHostError(undefined));
}

/** An adoption restarts nothing, so the nodes that it brings leave DNS where it is. */
export async function spreadDnsToNewNodes(api: Api, clusterId: string, areFirstNodes: boolean): Promise<void> {
  if (!areFirstNodes || !api.task.run.declared.clusters.get(clusterId)?.inputs.adopt) await spreadDns(api);
}

async function dnsSettingsOf(api: Api, settings: CoreDns): Promise<DnsSettings & { corefile?: string }> {
  const base = await api.get(KUBEADM_COREFILE, configMapSchema);
  try {
    const corefile = corefileOf(settings, base?.data?.Corefile ?? "");
    return {
      ...pick(settings, ["replicas", "resources"]),
      corefile,
      files: addedFiles(base ?? {}),
      configMap: corefile && corefileConfigMap(corefile),
    };
  } catch (error) {
    throw new HostError(api.controlPlanes.label, {
      problem: "cannot configure CoreDNS",
      because: `the Corefile in the ConfigMap kube-system/coredns ${messageOf(error)}`,
      next: `Give the whole of it in coreDns.corefile, ${RERUN}`,
    });
  }
}

async function patch(api: Api, body: object, query = ""): Promise<DnsDeployment> {
  const response = await api.request({ method: "PATCH", path: COREDNS + query, body });
  return bodyOf(api.controlPlanes.label, COREDNS, response, deploymentSchema);
}

export async function adoptDns(api: Api, { coreDns }: ClusterForControlPlane): Promise<void> {
  const live = await api.get(COREDNS, deploymentSchema);
  const body = live && adoptionDnsPatch(live, coreDns ? await dnsSettingsOf(api, coreDns) : {});
  if (body) await patch(api, body);
}

/** With `false`, whatever serves DNS is the user's own affair. */
export async function dnsDrift(api: Api, { coreDns }: ClusterForControlPlane): Promise<string[]> {
  const live = coreDns === false ? undefined : await api.get(COREDNS, deploymentSchema);
  if (!live) return coreDns ? ["CoreDNS is missing"] : [];
  const desired = coreDns || dnsPatch(live, {}) ? await dnsSettingsOf(api, coreDns || {}) : {};
  const body = dnsPatch(live, desired);
  if (!body) return [];
  const stored =
    desired.configMap && (await api.get(`${SYSTEM_CONFIG_MAPS}/${desired.configMap}`, configMapSchema))?.data?.Corefile;
  const { spec } = await patch(api, body, "?dryRun=All");
  const isSame = stored === desired.corefile && isDeepStrictEqual(live.spec, spec);
  return isSame ? [] : ["CoreDNS differs"];
}

/** Why the pods of the Deployment as it is now do not come up, if they do not. */
export async function rollOutFailure(api: Api): Promise<string | undefined> {
  const { task } = api;
  const judge = new FailureJudge(task.slowness);
  let crash: string | undefined;
  const obstacle = await pollUntil(task, milliseconds(task.timeouts.retry), async () => {
    const deployment = await api.get(COREDNS, deploymentSchema);
    if (!deployment) return "its Deployment is gone";
    const waiting = rollOutObstacle(deployment, 0);
    if (!waiting) return undefined;
    await task.report(`waiting: ${waiting}`);
    const pods = (await podsOf(api, COREDNS, deployment)).current;
    const crashed = pods.find(
      (pod) => !isReady(pod) && pod.status.containerStatuses?.some(({ restartCount }) => restartCount > 1),
    );
    crash = crashed
      ? await lastWordsOf(api, crashed)
      : pods.map((pod) => judge.lastingFailure(pod, task.run.now())).find(Boolean);
    return crash
      ? undefined
      : [waiting, ...pods.flatMap((pod) => containerFailure(pod)?.text ?? whyUnscheduled(pod) ?? []).slice(0, 1)].join(
          ": ",
        );
  });
  return crash ?? obstacle;
}

/** Keeps the one in use, and the one before, which pods that are still ending have mounted. */
async function deleteOldCorefiles(api: Api, kept: (string | undefined)[]): Promise<void> {
  const names = (await api.list(SYSTEM_CONFIG_MAPS, configMapSchema, { labelSelector: COREFILE_LABEL })).map(
    ({ metadata }) => metadata.name,
  );
  for (const name of names.filter((one) => !kept.includes(one))) await api.delete(`${SYSTEM_CONFIG_MAPS}/${name}`);
}

/** Kubespray's CoreDNS has the same names as kubeadm's, but for its Service. */
export async function hasForeignDns(api: Pick<Api, "get">): Promise<boolean> {
  const [ours, theirs] = await onEach(["kube-dns", "coredns"], (name) => api.get(`${SERVICES}/${name}`, servedObject));
  return !ours && !!theirs;
}

export async function removeDns(api: Api): Promise<void> {
  if (await hasForeignDns(api)) return;
  api.task.hasChanged = true;
  for (const path of DNS_OBJECTS) await api.delete(path);
  await deleteOldCorefiles(api, []);
}

/** Installs kubeadm's CoreDNS, over whatever has the same names. */
export async function installDns(api: Api): Promise<void> {
  const [{ remote, machine }, stored] = await together(api.readyControlPlane(), storedConfiguration(api));
  const documents = [localConfiguration(machine.identity), omit(stored, ["dns"])];
  await begin(remote, "install CoreDNS");
  await remote.run("install CoreDNS", kubeadmWith(documents, "init", "phase", "addon", "coredns"));
}

/** It is not waited for where no DNS pod runs, as before there is a pod network. */
export async function configureDns(api: Api, settings: CoreDns | undefined): Promise<void> {
  if (settings && !(await api.has(COREDNS))) await installDns(api);
  const [before, desired] = await together(api.get(COREDNS, deploymentSchema), dnsSettingsOf(api, settings ?? {}));
  const body = before && dnsPatch(before, desired);
  if (!before || !body) return;
  api.task.hasChanged = true;
  if (desired.configMap) {
    const metadata = { name: desired.configMap, labels: { [COREFILE_LABEL]: "" } };
    const data = { Corefile: desired.corefile };
    await api.apply(`${SYSTEM_CONFIG_MAPS}/${metadata.name}`, { apiVersion: "v1", kind: "ConfigMap", metadata, data });
  }
  await patch(api, body);
  const failure = before.status.availableReplicas ? await rollOutFailure(api) : undefined;
  if (failure) {
    await api.task.report("ROLL BACK CoreDNS");
    const annotations = { [OWNED_ANNOTATION]: before.metadata.annotations?.[OWNED_ANNOTATION] ?? null };
    await patch(api, { metadata: { annotations }, spec: pick(before.spec, ["replicas", "template"]) });
    throw new UndoneError(api.controlPlanes.label, {
      problem: "CoreDNS does not start",
      because: `${failure}\nWhat it had before is back.`,
      next: `Correct or revert coreDns, ${RERUN}`,
    });
  }
  await deleteOldCorefiles(api, [desired.configMap, configMapOf(before)]);
  await spreadDns(api);
}
