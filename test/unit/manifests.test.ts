import { holds } from "../support/seed";
import fc from "fast-check";
import { expect } from "chai";
import { withCalicoSettings } from "../../provider/config/render/upstream-networks";
import { addonObjects } from "../../provider/config/schema/addon";
import { asStored, compressedManifest, type KubeObject } from "../../provider/config/values/manifests";
import { type Bag, valueAt } from "../../provider/config/values/objects";
import { hooksOf, installedObjects } from "../../provider/plan/life-cycle";
import {
  appliedForm,
  applyStages,
  contestedField,
  type ManagedFields,
  objectChanges,
} from "../../provider/plan/manifests";
import type { KubeNode, Pod } from "../../provider/plan/objects";
import { awaitsOtherAddon, nodesDownFor, rollOutObstacle, type Workload } from "../../provider/plan/workloads";
import { configMap, daemonSet, namespace, yamlOf } from "../support/manifests";

const object = (apiVersion: string, kind: string, more: Bag = {}, name = "a"): KubeObject => ({
  apiVersion,
  kind,
  metadata: { name },
  ...more,
});

const objectsOf = (manifests: string[]) => addonObjects("Addon", manifests);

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
        expect(applyStages(given).flat()).to.deep.equal(ordered);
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
    expect(objectChanges(objectsOf([yamlOf(...objects)]), objectsOf(saved))).to.deep.equal([]);
  });

  it("changes an object that moves to another version of its group", () =>
    void expect(objectChanges([object("a.io/v1beta1", "A")], [object("a.io/v1", "A")])).to.deep.equal(["change A a"]));
});

describe("a manifest", () => {
  for (const text of ["", "\uFEFF \r\n", "---\n# Source: chart\n---\n", "kind: List\nitems: []"])
    it(`is a mistake if it is ${JSON.stringify(text)}`, () =>
      void expect(() => objectsOf([yamlOf(namespace("a")), text])).to.throw("manifests[1] has no objects"));

  it("goes compressed if it is large, and stays as the state has it", () => {
    const text = yamlOf(configMap("a", "b", { c: "é".repeat(2 ** 20) }));
    const sent = [text, "small"].map(compressedManifest);
    expect([sent[0]!.length < 10_000, sent[1]]).to.deep.equal([true, "small"]);
    expect(objectsOf([sent[0]!])).to.deep.equal(objectsOf([text]));
    expect(asStored(sent, [text, "other"])).to.deep.equal([text, "small"]);
  });

  it("is refused if its aliases multiply", () => {
    const levels = Array.from({ length: 12 }, (_, n) => `a${n + 1}: &a${n + 1} [${`*a${n},`.repeat(9)}]`);
    for (const text of [["a0: &a0 x", ...levels].join("\n"), "&a [*a]"])
      expect(() => objectsOf([text])).to.throw("cannot be expanded");
  });
});

describe("a manifest's marks", () => {
  const marked = (kind: string, name: string, annotations: Bag) =>
    object("v1", kind, { metadata: { name, annotations } });
  const all = [
    marked("Job", "b", { "helm.sh/hook": "pre-install, pre-upgrade" }),
    marked("Role", "c", { "helm.sh/hook": "pre-install" }),
    marked("Job", "d", { "argocd.argoproj.io/hook": "PreSync", "argocd.argoproj.io/sync-wave": "-1" }),
    marked("Job", "uninstall", { "helm.sh/hook": "pre-delete" }),
    marked("Pod", "test", { "helm.sh/hook": "test" }),
    marked("Claim", "kept", { "argocd.argoproj.io/sync-options": "Replace=true,Prune=false" }),
  ];
  const names = (objects: KubeObject[]) => objects.map(({ metadata }) => metadata.name);

  it("order hooks by weight, with Jobs last", () =>
    void expect(names(hooksOf(all, "pre-install"))).to.deep.equal(["d", "c", "b"]));
  it("keep tests and uninstallers out", () =>
    void expect(names(installedObjects(all))).to.deep.equal(["b", "c", "d", "kept"]));
  it("show in the preview", () => void expect(objectChanges(all, all.slice(0, 3))).to.deep.equal(["leave Claim kept"]));
});

describe("two Addons with one object", () => {
  const cases: [Bag, Bag, string?][] = [
    [{ labels: { a: "1" } }, { labels: { b: "1" } }],
    [{ labels: { a: "1" } }, { labels: null }],
    [{ labels: { a: "1" } }, { labels: { a: "2" } }, "labels.a"],
    [{ env: [{ name: "a", value: "1" }] }, { env: [{ name: "b", value: "2" }] }],
    [{ env: [{ name: "a", value: "1" }] }, { env: [{ name: "a", value: "2" }] }, "env.a.value"],
    [{ verbs: ["get"] }, { verbs: ["list"] }, "verbs"],
  ];
  for (const [one, other, field] of cases)
    it(`${field ? "contest" : "share"} ${JSON.stringify([one, other])}`, () =>
      void expect(contestedField(one, other)).to.equal(field));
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

  it("excuses a DaemonSet only from those nodes that are down and have its pod", () => {
    const down = ["a", "b"].map((name) => ({ metadata: { name }, status: {} }) as KubeNode);
    const pods = [{ spec: { nodeName: "a" } }] as Pod[];
    const counts = [0, 1].map((numberMisscheduled) =>
      nodesDownFor(workload("DaemonSet", {}, { numberMisscheduled }), pods, down),
    );
    expect(counts).to.deep.equal([1, 0]);
  });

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
  const manifest = objectsOf([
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
