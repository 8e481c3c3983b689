// Pods that would stop a drain, or that would have nowhere to run during it.
import type { IPodDisruptionBudget } from "kubernetes-models/policy/v1";
import type { INodeSelector, IPersistentVolume } from "kubernetes-models/v1";
import type { MemberSettings } from "../../config/resource-inputs";
import { hasEnded, hasNoController, losesLocalData } from "../eviction";
import { controllerOf, isReady, type KubeNode, type Pod, type Served } from "../objects";
import { fitsOn, selectsPod } from "../placement";
import { onNodes, type Risk } from "./risk";

export type DisruptionBudget = Served<IPodDisruptionBudget, "spec" | "status">;
export type PersistentVolume = Served<IPersistentVolume, "spec">;

export interface PlannedDrain {
  /** The node's name in the program. */
  name: string;
  drain: MemberSettings["drain"];
  evicted: Pod[];
}

export interface Workloads {
  nodes: KubeNode[];
  budgets: DisruptionBudget[];
  volumes: PersistentVolume[];
}

/** Such as "default/web". A ReplicaSet's name changes with each roll-out, so its Deployment's is used. */
function workloadOf(pod: Pod): string {
  const { namespace, name, labels } = pod.metadata;
  const hash = labels?.["pod-template-hash"];
  const owner = controllerOf(pod)?.name ?? name;
  return `${namespace}/${hash && owner.endsWith(`-${hash}`) ? owner.slice(0, -hash.length - 1) : owner}`;
}

function budgetRisks(pod: Pod, budgets: DisruptionBudget[]): Risk[] {
  const own = budgets.filter(
    ({ metadata, spec }) => metadata.namespace === pod.metadata.namespace && selectsPod(spec.selector, pod),
  );
  return own.flatMap(({ metadata: { namespace, name }, status: { desiredHealthy, expectedPods } }) => {
    const id = `budget/${namespace}/${name}`;
    const budget = `the PodDisruptionBudget ${namespace}/${name}`;
    if (own.length > 1)
      return {
        id,
        problem: `${budget} shares its pods with another, so none can be evicted`,
        next: "Leave one budget for them.",
      };
    return expectedPods > 0 && desiredHealthy >= expectedPods
      ? {
          id,
          problem: `${budget} needs all of its ${expectedPods} pods, and so never allows a drain`,
          next: "Relax it, or add a replica.",
        }
      : [];
  });
}

const affinitiesOf = ({ metadata, spec }: Pod, volumes: PersistentVolume[]): INodeSelector[] =>
  volumes.flatMap(({ spec: { claimRef, nodeAffinity } }) =>
    claimRef?.namespace === metadata.namespace &&
    spec.volumes?.some(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName === claimRef?.name)
      ? (nodeAffinity?.required ?? [])
      : [],
  );

function podRisk(pod: Pod, { drain }: PlannedDrain, { nodes, volumes }: Workloads): Risk | false {
  const workload = workloadOf(pod);
  const id = `pod/${workload}`;
  if (hasNoController(pod))
    return (
      !drain.force && {
        id,
        problem: `the pod ${workload} has no controller, and stops a drain`,
        next: "Delete it, or set drain.force.",
      }
    );
  if (!drain.deleteEmptyDirData && losesLocalData(pod))
    return {
      id,
      problem: `${workload} has an emptyDir volume, and stops a drain`,
      next: "Save its data and delete it, or set drain.deleteEmptyDirData.",
    };
  // Whoever has a single node knows that its pods stop with it.
  if (nodes.length === 1 || !isReady(pod) || pod.spec.restartPolicy !== "Always") return false;
  const affinities = affinitiesOf(pod, volumes);
  return (
    !nodes.some((node) => node.metadata.name !== pod.spec.nodeName && fitsOn(pod, node, affinities)) && {
      id,
      problem: `${workload} has a pod that no other node can take, and that is down while its node is drained`,
      next: "Add a node that suits its selectors, tolerations and volumes, or accept that.",
    }
  );
}

export function drainRisks(drains: PlannedDrain[], workloads: Workloads): Risk[] {
  const bound = { ...workloads, volumes: workloads.volumes.filter(({ spec }) => spec.nodeAffinity) };
  return onNodes(
    drains.flatMap((planned) =>
      planned.evicted
        .filter((pod) => !hasEnded(pod) && !pod.metadata.deletionTimestamp)
        .flatMap((pod) => [
          ...(planned.drain.onTimeout === "force" ? [] : budgetRisks(pod, workloads.budgets)),
          podRisk(pod, planned, bound),
        ])
        .flatMap((risk) => (risk ? { ...risk, node: planned.name } : [])),
    ),
  );
}
