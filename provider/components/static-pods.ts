// Restarts the static pods that differ, one after another.
import { isDeepStrictEqual } from "node:util";
import { kubeadmPath } from "../clients/kubeadm";
import type { NodeContext } from "../clients/node-context";
import { controlPlaneSpecOf } from "../config/render/pod-settings";
import {
  containerOf,
  emulatedBy,
  podDifferences,
  readinessUrl,
  revisionOf,
  withRevision,
} from "../config/render/static-pod";
import { toYaml } from "../config/render/yaml";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { POD_NAMES, type PodComponent } from "../config/values/components";
import { seconds } from "../config/values/duration";
import { asJson, pick } from "../config/values/objects";
import { isMinorBefore, versionIn } from "../config/values/versions";
import { RERUN } from "../errors";
import { quotaOf } from "../plan/etcd-quota";
import type { FlagsByProgram } from "../plan/node-change";
import { etcdSeries } from "../plan/upgrade";
import { type AwaitedPod, awaitNewPod, awaitPod, markTime } from "../runtime/probes";
import { holds } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Need, Part } from "../runtime/transaction";
import { writeFile } from "../scripts/files";
import { lines, sh } from "../scripts/script";
import { MANIFESTS_DIR, RESTART_MARKER } from "../stored/paths";
import type { PodRecord } from "../stored/pod-record";
import type { StaticPod } from "../stored/static-pod";
import { disarm } from "./etcd-space";
import {
  manifestPath,
  newRevision,
  patchFile,
  podRecordFile,
  readPods,
  type RenderedPod,
  renderPods,
} from "./static-pod-rendering";

/** The kubelet ignores a name that starts with a dot. */
export const PARKED = `${MANIFESTS_DIR}/.kube-apiserver.yaml.parked`;

export const awaited = (remote: Remote, component: PodComponent, pod: StaticPod): AwaitedPod => ({
  pod: POD_NAMES[component],
  revision: revisionOf(pod),
  url: readinessUrl(pod),
  seconds: seconds(remote.task.timeouts.retry),
});

export const imageTag = (pod: StaticPod | undefined): string | undefined =>
  pod && containerOf(pod).image.split(":").at(-1);
export const imageVersionOf = (pod: StaticPod | undefined): string | undefined => versionIn(imageTag(pod) ?? "");
/** The release that the pod acts as. */
export const podVersion = (pod: StaticPod | undefined): string | undefined => emulatedBy(pod) ?? imageVersionOf(pod);

export const cannotGoBack = (remote: Remote, running: string, wanted: string): Error =>
  remote.error(
    `runs Kubernetes ${running}, and cannot go back to ${wanted}`,
    undefined,
    `Set version to ${running}, with no emulate.`,
  );

/** With the API server up, the kubelet would spend half a minute asking it to delete the mirror pod of its own etcd. */
export const parkApiServer = sh`
  api_port=$(sed -n 's/.*--secure-port=\([0-9]*\).*/\1/p' ${manifestPath("apiServer")})
  mv ${manifestPath("apiServer")} ${PARKED}
  for try in $(seq 60); do ss -ltnH "sport = :\${api_port:-6443}" | grep -q . || break; sleep 0.5; done`;

export const revised = (rendered: RenderedPod): RenderedPod => ({
  ...rendered,
  pod: withRevision(rendered.pod, newRevision()),
});

/** `rendered` has a new revision. `apiServer` is the one that runs now. */
export function restart(
  remote: Remote,
  rendered: Pick<RenderedPod, "component" | "pod" | "live" | "overrides">,
  apiServer: StaticPod | undefined,
): Part {
  const { component, pod, live } = rendered;
  return {
    action: `restart ${POD_NAMES[component]}`,
    files: [patchFile(rendered)],
    alters: [manifestPath(component), ...(component === "etcd" ? [manifestPath("apiServer"), PARKED] : [])],
    apply: lines([
      component === "etcd" && apiServer && parkApiServer,
      markTime,
      writeFile({ path: manifestPath(component), content: toYaml(pod), mode: "600" }),
      component === "apiServer" && sh`rm -f ${PARKED}`,
      awaitNewPod(awaited(remote, component, pod)),
    ]),
    undo: lines([
      sh`:`,
      live && awaitPod(awaited(remote, component, live)),
      component === "etcd" && apiServer && awaitPod(awaited(remote, "apiServer", apiServer)),
    ]),
  };
}

export function untoleratedDrift(rendered: RenderedPod, { podSettings, inherited }: PodRecord): string[] {
  const { component, live } = rendered;
  const tolerated = inherited?.toleratedDrift?.[component];
  const holds =
    tolerated?.revision === revisionOf(live) && isDeepStrictEqual(tolerated?.podSettings, podSettings[component]);
  return podDifferences(rendered, live).filter((difference) => !holds || !tolerated?.differences.includes(difference));
}

interface PodNeeds {
  restarts: (Need & { component: PodComponent })[];
  /** The parts that record the static pods, after the restarts of these components. */
  recording(restarted: PodComponent[]): Part[];
  foreign: FlagsByProgram;
  pods: RenderedPod[];
}

export async function podNeeds(context: NodeContext<ClusterForControlPlane>): Promise<PodNeeds> {
  const { remote, cluster, machine } = context;
  const [state, isRestartDue] = await Promise.all([readPods(remote), holds(remote, sh`[ -e ${RESTART_MARKER} ]`)]);
  const running = podVersion(state.live.apiServer);
  if (running && isMinorBefore(cluster.version, running)) throw cannotGoBack(remote, running, cluster.version);
  if (cluster.etcd.hostService && state.live.etcd)
    throw remote.error("runs etcd as a static pod already", undefined, `Take etcd.hostService out, ${RERUN}`);
  const spec = asJson(controlPlaneSpecOf(context));
  const { pods, record } = await renderPods(remote, kubeadmPath(cluster), machine.identity, spec, {
    ...state.record,
    live: state.live,
  });
  // An upgrade that failed later on leaves etcd ahead, and its data cannot go back.
  const isEtcdAhead =
    etcdSeries({ version: cluster.version, imageTag: imageTag(state.live.etcd) }) >
    etcdSeries({ ...cluster.etcd, version: cluster.version });
  const comparable = pods.filter(({ component }) => component !== "etcd" || !isEtcdAhead);
  const differing = new Map(
    comparable.map((pod) => [
      pod.component,
      isRestartDue ? ["it runs with old certificates"] : untoleratedDrift(pod, record),
    ]),
  );
  const differs = (component: PodComponent): boolean => !!differing.get(component)?.length;
  const restarted = pods.filter(
    ({ component }) => differs(component) || (component === "apiServer" && differs("etcd")),
  );
  const isRecorded = isDeepStrictEqual(
    [state.record?.configuration, state.record?.podSettings],
    [spec.configuration, spec.podSettings],
  );
  return {
    pods,
    restarts: restarted.map((pod) => ({
      component: pod.component,
      differences: (differing.get(pod.component) ?? []).map((one) => `${POD_NAMES[pod.component]}: ${one}`),
      parts: [
        restart(remote, revised(pod), state.live.apiServer),
        // An API server may need to write before it is ready.
        ...(pod.component === "etcd" && quotaOf(pod.pod) > quotaOf(pod.live)
          ? [{ apply: disarm(machine.identity.nodeIp) }]
          : []),
      ],
    })),
    recording(done) {
      const left = restarted.map(({ component }) => component).filter((component) => !done.includes(component));
      if (done.length === 0 && (isRecorded || left.length > 0)) return [];
      if (left.length === 0)
        return [{ files: [podRecordFile(record)], alters: [RESTART_MARKER], apply: sh`rm -f ${RESTART_MARKER}` }];
      // A pod that does not restart keeps what the record says of it.
      const [owned, podSettings] = [pick(state.record?.owned ?? {}, left), pick(state.record?.podSettings ?? {}, left)];
      const kept = { owned: { ...record.owned, ...owned }, podSettings: { ...record.podSettings, ...podSettings } };
      return [{ files: [podRecordFile({ ...record, ...kept })] }];
    },
    foreign: Object.fromEntries(
      pods
        .map((one) => [one.component, [...one.inheritedFlags, ...one.foreignFlags]] as const)
        .filter(([, flags]) => flags.length > 0),
    ),
  };
}
