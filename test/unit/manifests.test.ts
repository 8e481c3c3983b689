import { holds } from "../support/seed";
import fc from "fast-check";
import { expect } from "chai";
import { withCalicoSettings } from "../../provider/config/render/upstream-networks";
import { distinctObjects, type KubeObject } from "../../provider/config/values/manifests";
import { type Bag, valueAt } from "../../provider/config/values/objects";
import { appliedForm, inApplyOrder, type ManagedFields, objectChanges } from "../../provider/plan/manifests";
import type { KubeNode } from "../../provider/plan/objects";
import { awaitsOtherAddon, rollOutObstacle, type Workload } from "../../provider/plan/workloads";
import { configMap, daemonSet, namespace, yamlOf } from "../support/manifests";

const object = (apiVersion: string, kind: string, more: Bag = {}, name = "a"): KubeObject => ({
  apiVersion,
  kind,
  metadata: { name },
  ...more,
});

describe("the order of manifests", () => {
  const ordered = [
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", { spec: { group: "gateway.networking.k8s.io" } }),
    object("rbac.authorization.k8s.io/v1", "ClusterRole"),
    object("apps/v1", "Deployment"),
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    object("gateway.networking.k8s.io/v1", "Gateway"),
  ];

  it("puts each object after what it needs, however they are given", () =>
    holds(
      fc.property(fc.shuffledSubarray(ordered, { minLength: ordered.length }), (given) => {
        expect(inApplyOrder(given)).to.deep.equal(ordered);
      }),
    ));
});

describe("the body of an apply", () => {
  const scaled = object("apps/v1", "Deployment", { spec: { replicas: 1, paused: false } });
  const webhook = object("v1", "Hook", { webhooks: [{ clientConfig: { caBundle: "", url: "u" } }] });
  const cases: [string, KubeObject, ManagedFields, Bag][] = [
    [
      "drops what kubectl get adds",
      { ...object("v1", "A", { status: {} }), metadata: { name: "a", uid: "1" } as never },
      [],
      {},
    ],
    [
      "encodes stringData",
      object("v1", "Secret", { data: { a: "eA==" }, stringData: { b: "y" } }),
      [],
      { data: { a: "eA==", b: "eQ==" } },
    ],
    [
      "leaves a CA to its injector",
      webhook,
      [{ manager: "cainjector", fieldsV1: { "f:caBundle": {} } }],
      { webhooks: [{ clientConfig: { url: "u" } }] },
    ],
    [
      "leaves an aggregated role's rules",
      object("v1", "ClusterRole", { aggregationRule: {}, rules: [] }),
      [],
      { aggregationRule: {} },
    ],
  ] as never;
  it("leaves replicas to an autoscaler", () =>
    void expect(appliedForm(scaled, [], true).spec).to.deep.equal({ paused: false }));
  for (const [name, given, managedFields, rest] of cases)
    it(
      name,
      () => void expect(appliedForm(given, managedFields)).to.deep.equal(object(given.apiVersion, given.kind, rest)),
    );
});

describe("an edit of manifests", () => {
  it("is no change if only the order, the format or the line ends differ", () => {
    const objects = [configMap("a", "one", { b: "1", a: "2" }), namespace("a")];
    const saved = [
      `\uFEFF# note\r\n---\r\n${yamlOf(objects[1]!).replaceAll("\n", "\r\n")}---\r\n`,
      JSON.stringify({ kind: "List", items: [objects[0]] }),
    ];
    expect(objectChanges(distinctObjects([yamlOf(...objects)]), distinctObjects(saved))).to.deep.equal([]);
  });

  it("changes an object that moves to another version of its group", () =>
    void expect(objectChanges([object("a.io/v1beta1", "A")], [object("a.io/v1", "A")])).to.deep.equal(["change A a"]));
});

describe("a workload's roll-out", () => {
  const workload = (kind: string, spec: Bag, status: Bag) =>
    ({ kind, metadata: { name: "w" }, spec, status }) as unknown as Workload;
  const cases: [string, Workload, boolean][] = [
    [
      "a StatefulSet with an old pod",
      workload("StatefulSet", { replicas: 2 }, { availableReplicas: 2, updatedReplicas: 1 }),
      false,
    ],
    [
      "one that a partition holds",
      workload(
        "StatefulSet",
        { replicas: 2, updateStrategy: { rollingUpdate: { partition: 1 } } },
        { availableReplicas: 2, updatedReplicas: 1 },
      ),
      true,
    ],
    ["a Job that runs", workload("Job", {}, {}), false],
    ["one that is complete", workload("Job", {}, { conditions: [{ type: "Complete", status: "True" }] }), true],
  ];
  for (const [name, given, isDone] of cases)
    it(`is ${isDone ? "done" : "awaited"} for ${name}`, () => void expect(!rollOutObstacle(given, 0)).to.equal(isDone));

  it("waits for another add-on only if every node keeps its pods out", () => {
    const key = "node.cloudprovider.kubernetes.io/uninitialized";
    const node = (...keys: string[]) =>
      ({
        spec: { taints: keys.map((one) => ({ key: one, effect: "NoSchedule" })) },
        status: { conditions: [{ type: "Ready", status: "True" }] },
      }) as KubeNode;
    const tolerating = (...tolerations: object[]) =>
      workload("Deployment", { template: { spec: { tolerations } } }, {});
    expect([
      awaitsOtherAddon(tolerating(), [node(key)]),
      awaitsOtherAddon(tolerating(), [node(key), node()]),
      awaitsOtherAddon(tolerating({ key }), [node(key)]),
      awaitsOtherAddon(tolerating({ operator: "Exists" }), [node(key)]),
    ]).to.deep.equal([true, false, false, false]);
  });
});

describe("Calico's settings", () => {
  const probe = { exec: { command: ["/bin/calico-node", "-felix-ready", "-bird-ready"] } };
  const manifest = distinctObjects([
    yamlOf(
      configMap("kube-system", "calico-config", { calico_backend: "bird", veth_mtu: "0" }),
      daemonSet("kube-system", "calico-node", {
        env: [{ name: "CALICO_IPV4POOL_IPIP", value: "Always" }],
        readinessProbe: probe,
      }),
    ),
  ]);
  const rendered = (settings: Parameters<typeof withCalicoSettings>[1]) => {
    const [config, node] = withCalicoSettings(manifest, settings);
    const { env, readinessProbe } = valueAt(node, ["spec", "template", "spec", "containers", "0"]) as {
      env: Bag[];
      readinessProbe: typeof probe;
    };
    return {
      ...(config!.data as Bag),
      ...Object.fromEntries(env.map(({ name, value }) => [name as string, value])),
      probe: readinessProbe.exec.command.join(" "),
    };
  };

  it("leave the manifest as it is when unset", () =>
    void expect(withCalicoSettings(manifest, {})).to.deep.equal(manifest));

  it("turn BIRD and its probes off for VXLAN", () =>
    void expect(rendered({ encapsulation: "VXLANCrossSubnet", mtu: 1400 })).to.include({
      calico_backend: "vxlan",
      veth_mtu: "1400",
      FELIX_VXLANMTU: "1400",
      CALICO_IPV4POOL_IPIP: "Never",
      CALICO_IPV4POOL_VXLAN: "CrossSubnet",
      probe: "/bin/calico-node -felix-ready",
    }));

  it("keep BIRD without a tunnel", () =>
    void expect(rendered({ encapsulation: "None" })).to.include({
      calico_backend: "bird",
      CALICO_IPV4POOL_IPIP: "Never",
      probe: probe.exec.command.join(" "),
    }));
});
