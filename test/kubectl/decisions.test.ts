import { expect } from "chai";
import fc from "fast-check";
import { podsToDrain } from "../../provider/plan/eviction";
import type { Pod } from "../../provider/plan/objects";
import { rollOutObstacle, type Workload } from "../../provider/plan/workloads";
import { samples } from "../support/seed";
import { kubectlAgainst } from "./support";

const count = fc.integer({ min: 0, max: 2 });
const listOf = (apiVersion: string, kind: string, items: object[]) => ({
  apiVersion,
  kind: `${kind}List`,
  metadata: { resourceVersion: "1" },
  items,
});

const workloads = fc
  .tuple(
    fc.constantFrom("Deployment", "DaemonSet", "StatefulSet"),
    count,
    count,
    count,
    count,
    fc.constantFrom(1, 2, 2, 2),
  )
  .map(([kind, wanted, updated, extra, unready, observedGeneration]) => {
    const replicas = kind === "Deployment" ? updated + (extra % 2) : wanted;
    const [available, current] = [Math.max(0, replicas - (unready % 2)), Math.min(updated, replicas)];
    const status =
      kind === "DaemonSet"
        ? { desiredNumberScheduled: wanted, updatedNumberScheduled: current, numberAvailable: available }
        : { replicas, updatedReplicas: current, availableReplicas: available, readyReplicas: available };
    const rollingUpdate = kind === "StatefulSet" ? { partition: extra } : {};
    return {
      apiVersion: "apps/v1",
      kind,
      metadata: { name: "w", namespace: "default", generation: 2 },
      spec: { replicas: wanted, updateStrategy: { type: "RollingUpdate", rollingUpdate } },
      status: { ...status, observedGeneration },
    };
  });

describe("as kubectl does", function () {
  this.slow(30_000);

  it("we judge whether a workload has rolled out", async () => {
    const verdicts = new Set<string>();
    for (const workload of samples(workloads, 90)) {
      const path = `/apis/apps/v1/namespaces/default/${workload.kind.toLowerCase()}s`;
      const answers = { [path]: listOf("apps/v1", workload.kind, [workload]), [`${path}/w`]: workload };
      const { code, output } = await kubectlAgainst(answers, [
        "rollout",
        "status",
        "--watch=false",
        `${workload.kind}/w`,
      ]);
      const isDone = !output.includes("Waiting");
      verdicts.add(workload.kind + isDone);
      expect(
        [code, !rollOutObstacle(workload as unknown as Workload, 0)],
        JSON.stringify(workload) + output,
      ).to.deep.equal([0, isDone]);
    }
    expect(verdicts.size).to.equal(6);
  });

  it("we choose the pods to drain", async () => {
    const owners = [undefined, "DaemonSet", "ReplicaSet", "Job", "Node"];
    const pods = owners.flatMap((kind) =>
      ["Pending", "Running", "Succeeded", "Failed"].flatMap((phase) =>
        [true, false].map((controller) => ({
          metadata: {
            name: `${kind}-${phase}-${controller}`.toLowerCase(),
            namespace: "default",
            ownerReferences: kind && [{ apiVersion: "apps/v1", kind, name: "w", uid: "1", controller }],
            annotations: kind === "Node" ? { "kubernetes.io/config.mirror": "1" } : {},
          },
          spec: { volumes: [{ name: "scratch", emptyDir: {} }] },
          status: { phase },
        })),
      ),
    );
    const answers = {
      "/api/v1/nodes/n": { apiVersion: "v1", kind: "Node", metadata: { name: "n" } },
      "/api/v1/pods": listOf("v1", "Pod", pods),
      "/apis/apps/v1/namespaces/default/daemonsets/w": { apiVersion: "apps/v1", kind: "DaemonSet" },
    };
    const flags = ["--dry-run=client", "--force", "--ignore-daemonsets", "--delete-emptydir-data"];
    const { output } = await kubectlAgainst(answers, ["drain", "n", ...flags]);
    const chosen = podsToDrain(pods as unknown as Pod[], false).map(({ metadata }) => metadata.name);
    expect(output.match(/(?<=evicting pod default\/)\S+/g), output).to.have.members(chosen);
  });
});
