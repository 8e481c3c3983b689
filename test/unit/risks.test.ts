import { expect } from "chai";
import fc from "fast-check";
import { nodeSettings } from "../../provider/config/node-settings";
import { ZONE_LABEL } from "../../provider/config/settings";
import { unique } from "../../provider/config/values/objects";
import { otherZonesOut } from "../../provider/plan/budget";
import type { KubeNode, Pod } from "../../provider/plan/objects";
import { apiRisks, DEPRECATED_METRIC } from "../../provider/plan/risks/apis";
import {
  type DisruptionBudget,
  drainRisks,
  type PersistentVolume,
  type Workloads,
} from "../../provider/plan/risks/drains";
import { type MachineFacts, machineRisks } from "../../provider/plan/risks/machines";
import type { Risk } from "../../provider/plan/risks/risk";
import { CORDON_ANNOTATION } from "../../provider/stored/names";

const ready = { conditions: [{ type: "Ready", status: "True" }] };
const node = (name: string, labels = {}, spec = {}, annotations = {}) =>
  ({ metadata: { name, labels, annotations }, spec, status: ready }) as KubeNode;
const owned = { ownerReferences: [{ kind: "ReplicaSet", name: "web-5d", controller: true }] };
const pod = (spec = {}, metadata: object = owned) =>
  ({
    metadata: { name: "web-5d-x", namespace: "shop", labels: { app: "web", "pod-template-hash": "5d" }, ...metadata },
    spec: { nodeName: "a", restartPolicy: "Always", ...spec },
    status: ready,
  }) as unknown as Pod;
const budget = (name: string, desiredHealthy: number, selector: object = { matchLabels: { app: "web" } }) =>
  ({
    metadata: { name, namespace: "shop" },
    spec: { selector },
    status: { desiredHealthy, expectedPods: 2 },
  }) as DisruptionBudget;
const only = (key: string, operator: string, ...values: string[]) => ({
  nodeSelectorTerms: [{ matchExpressions: [{ key, operator, values }] }],
});
const idsOf = (risks: Risk[]) => risks.map(({ id }) => id);

describe("the risks of a drain", () => {
  const two = [node("a", { disk: "ssd", cores: "8" }), node("b", { cores: "4" })];
  const withB = (spec: object) => ({ nodes: [two[0]!, node("b", {}, spec)] });
  const tainted = withB({ taints: [{ key: "gpu", value: "yes", effect: "NoSchedule" }] });
  const affinity = (required: object) => ({
    affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: required } },
  });
  const local = {
    spec: { claimRef: { namespace: "shop", name: "data" }, nodeAffinity: { required: only("disk", "Exists") } },
  } as PersistentVolume;
  const cases: [string, Pod, Partial<Workloads>, string[], object?][] = [
    ["a plain pod", pod(), {}, []],
    ["a budget with room", pod(), { budgets: [budget("web", 1)] }, []],
    ["a budget that needs all", pod(), { budgets: [budget("web", 2)] }, ["budget/shop/web"]],
    ["that budget, with a forced drain", pod(), { budgets: [budget("web", 2)] }, [], { onTimeout: "force" }],
    [
      "such a budget of other pods",
      pod(),
      { budgets: [budget("db", 2, { matchExpressions: [{ key: "app", operator: "NotIn", values: ["web"] }] })] },
      [],
    ],
    [
      "two budgets",
      pod(),
      { budgets: [budget("web", 1), budget("all", 1, {})] },
      ["budget/shop/web", "budget/shop/all"],
    ],
    ["a node selector", pod({ nodeSelector: { disk: "ssd" } }), {}, ["pod/shop/web"]],
    ["an affinity that one node meets", pod(affinity(only("cores", "Gt", "4"))), {}, ["pod/shop/web"]],
    ["an affinity that both meet", pod(affinity(only("cores", "In", "4", "8"))), {}, []],
    ["a taint elsewhere", pod(), tainted, ["pod/shop/web"]],
    ["a taint that it tolerates", pod({ tolerations: [{ operator: "Exists" }] }), tainted, []],
    ["a toleration of another value", pod({ tolerations: [{ key: "gpu", value: "no" }] }), tainted, ["pod/shop/web"]],
    ["a cordon elsewhere", pod(), withB({ unschedulable: true }), ["pod/shop/web"]],
    [
      "a local volume",
      pod({ volumes: [{ persistentVolumeClaim: { claimName: "data" } }] }),
      { volumes: [local] },
      ["pod/shop/web"],
    ],
    ["a single node", pod(), { nodes: two.slice(0, 1) }, []],
    ["no controller", pod({}, {}), {}, ["pod/shop/web-5d-x"]],
    ["no controller, with force", pod({}, {}), {}, [], { force: true }],
    [
      "an emptyDir that must stay",
      pod({ volumes: [{ emptyDir: {} }] }),
      {},
      ["pod/shop/web"],
      { deleteEmptyDirData: false },
    ],
  ];
  for (const [title, evicted, workloads, expected, settings] of cases)
    it(`${title}: ${expected.join() || "none"}`, () => {
      const { drain } = nodeSettings("worker", "a", { host: "a", drain: settings });
      expect(
        idsOf(
          drainRisks([{ name: "a", drain, evicted: [evicted] }], {
            nodes: two,
            budgets: [],
            volumes: [],
            ...workloads,
          }),
        ),
      ).to.deep.equal(expected);
    });
});

describe("the risks of a machine", () => {
  const old: MachineFacts = {
    name: "a",
    kubelet: { running: "1.36.3", target: "1.37.2" },
    containerd: "2.2.1",
    kernel: "4.18.0-553.el8\n",
    isCgroupV1: true,
    allowsCgroupV1: false,
    freeMiB: { "/opt": 10 },
  };
  it("are named once for all the machines that share them", () => {
    const risks = machineRisks([old, { ...old, name: "b", freeMiB: {} }]);
    expect(idsOf(risks)).to.deep.equal(["containerd/2.2.1", "kernel/4.18", "cgroup/v1", "disk/a/opt"]);
    expect(risks[1]!.problem).to.match(/on a and b$/);
  });
  it("are only its disks, for a patch release", () =>
    void expect(idsOf(machineRisks([{ ...old, kubelet: { running: "1.37.0", target: "1.37.2" } }]))).to.deep.equal([
      "disk/a/opt",
    ]));
  it("leave out RHEL 9's kernel", () =>
    void expect(idsOf(machineRisks([{ ...old, kernel: "5.14.0-427.el9" }]))).not.to.include("kernel/5.14"));
});

describe("the APIs that an upgrade removes", () => {
  const line = (resource: string, release: string) =>
    `${DEPRECATED_METRIC}{group="x.io",removed_release="${release}",resource="${resource}",subresource="",version="v1beta1"} 1`;
  it("are those of the target or before, and name the Addon that holds one", () => {
    const metrics = [
      line("olds", "1.36"),
      line("news", "1.37"),
      line("news", "1.37"),
      line("laters", "1.38"),
      line("stays", ""),
    ];
    const risks = apiRisks(metrics.join("\n"), [["base", ["/apis/x.io/v1beta1/namespaces/n/news/one"]]], "1.37.2");
    expect(risks.map(({ id, problem }) => [id, problem.split("which ")[1]])).to.deep.equal([
      ["api/olds.v1beta1.x.io", "a client has called"],
      ["api/news.v1beta1.x.io", "the Addon base holds"],
    ]);
  });
});

describe("zones", () => {
  it("never have nodes out together, in whatever order the nodes ask and finish", () => {
    fc.assert(
      fc.property(fc.array(fc.constantFrom("a", "b", "c"), { minLength: 1 }), fc.array(fc.nat()), (zones, turns) => {
        const nodes = zones.map((zone, index) => node(`${zone}${index}`, { [ZONE_LABEL]: zone }));
        const out = new Set<string>();
        for (const turn of turns) {
          const { name } = nodes[turn % nodes.length]!.metadata;
          const waitsFor = otherZonesOut(name, nodes, [...out]);
          if (out.size === 0) expect(waitsFor).to.deep.equal([]);
          if (!out.delete(name) && waitsFor.length === 0) out.add(name);
          expect(unique([...out].map(([zone]) => zone)).length).to.be.below(2);
        }
      }),
    );
  });
  it("count a node that an earlier run has left cordoned", () => {
    const nodes = [
      node("a", { [ZONE_LABEL]: "a" }),
      node("b", { [ZONE_LABEL]: "b" }, {}, { [CORDON_ANNOTATION]: "true" }),
    ];
    expect([otherZonesOut("a", nodes, []), otherZonesOut("b", nodes, ["a"])]).to.deep.equal([["b"], []]);
  });
});

describe("a drain's label selector", () => {
  const parse = (selector: string) => () => nodeSettings("worker", "a", { host: "a", drain: { skip: [selector] } });
  for (const selector of ["app", "!app", " a.io/b = c ", "a==b,c!=", "a in (b, c), d notin (e)", "a>1"])
    it(`may be "${selector}"`, () => void expect(parse(selector)).not.to.throw());
  for (const selector of ["", "app: web", "a=b c=d", "a in b", "a=b,", "-l a=b"])
    it(`may not be "${selector}"`, () => void expect(parse(selector)).to.throw("is not a label selector"));
});
