import { expect } from "chai";
import fc from "fast-check";
import { parseNode, type PoolArguments } from "../../provider/config/node-settings";
import { CONTROL_PLANE_TAINT, parseCluster, type Role } from "../../provider/config/settings";
import { UNKNOWN } from "../../provider/config/values/unknown";
import { changedPaths } from "../../provider/plan/changes";
import { originLines } from "../../provider/plan/origins";
import { held } from "../../provider/pulumi/pause";
import { machineSpecOf } from "../../sdk/machine-spec";
import { toWire } from "../../sdk/wire";
import { holds } from "../support/seed";

const cluster = (args: object) => parseCluster("c", toWire({ version: "1.34.3", ...args }));
const parsed = (ofCluster: object, pool?: object, own: object = {}, role: Role = "worker") =>
  parseNode(role, "n", toWire({ host: "a", ...own }), {
    cluster: cluster(ofCluster),
    pool: pool && (toWire({ name: "web", ...pool }) as PoolArguments),
  });
const node = (...given: Parameters<typeof parsed>) => parsed(...given).settings;

/** Puts each of six settings in its layer, weakest first. */
const stacked = ([a, b, c, d, e, f]: object[]) =>
  node(
    { clusterClass: { nodeDefaults: a, poolClasses: { x: c } }, nodeDefaults: b, poolClasses: { x: d ?? {} } },
    { poolClass: "x", ...e },
    f,
  );

describe("layers", () => {
  it("give each key to the strongest that names it, and null takes it away", () => {
    const labels = fc.dictionary(fc.constantFrom("a", "b", "c"), fc.constantFrom("1", "2", null));
    holds(
      fc.property(fc.array(labels, { minLength: 6, maxLength: 6 }), (layers) => {
        const expected = Object.entries(Object.assign({}, ...layers) as object).filter(([, value]) => value !== null);
        expect(stacked(layers.map((one) => ({ labels: one }))).labels).to.deep.equal(Object.fromEntries(expected));
      }),
    );
  });

  it("give the same node wherever a value is written", () => {
    const settings = {
      kubelet: { maxPods: 9 },
      kubeletExtraArgs: { v: "2" },
      ssh: { port: 2 },
      healthCheck: { remediation: "reboot" },
    };
    const results = [0, 1, 2, 3, 4, 5].map((at) =>
      stacked(Array.from({ length: 6 }, (_, index) => (index === at ? settings : {}))),
    );
    for (const result of results) expect(result).to.deep.equal(results[5]);
  });

  it("merge a list of classes in order, flags by name and probes by field", () => {
    const scheduler = (extraArgs: object, readiness: object) => ({ scheduler: { extraArgs, probes: { readiness } } });
    const clusterClass = [
      scheduler({ a: 1, b: 1 }, { periodSeconds: 1, timeoutSeconds: 1 }),
      scheduler({ a: [2, 3] }, { periodSeconds: 2 }),
    ];
    expect(cluster({ clusterClass }).settings.scheduler).to.deep.include({
      extraArgs: ["--b=1", "--a=2", "--a=3"],
      probes: { readiness: { periodSeconds: 2, timeoutSeconds: 1 } },
    });
  });

  it("let null remove a whole section", () => {
    expect(node({ clusterClass: { nodeDefaults: { labels: { a: "1" } } }, nodeDefaults: null }).labels).to.deep.equal(
      {},
    );
  });

  it("keep a control plane's taint beside those of nodeDefaults, and leave it the cluster's version", () => {
    const taint = { key: "a", effect: "NoExecute" };
    const settings = node({ nodeDefaults: { taints: [taint], version: "1.33.4" } }, undefined, {}, "controlPlane");
    expect([settings.taints, settings.version]).to.deep.equal([[taint, CONTROL_PLANE_TAINT], undefined]);
  });

  it("take an unknown layer for one that may set anything", () => {
    for (const [ofCluster, pool] of [
      [{ clusterClass: UNKNOWN }],
      [{ nodeDefaults: UNKNOWN }],
      [{}, { poolClass: UNKNOWN }],
    ] as [object, object?][])
      expect(node(ofCluster, pool, { taints: [] })).to.deep.include({ labels: UNKNOWN, taints: [] });
  });

  it("name a pool class that is not there", () => {
    expect(() => node({ poolClasses: { large: {} } }, { poolClass: "larg" })).to.throw(
      /NodePool "web": poolClass "larg".*Did you mean "large"/,
    );
  });

  it("are named in the preview", () => {
    const layers = (v: number, zone: string) =>
      parsed(
        { clusterClass: [{}, { nodeDefaults: { kubeletExtraArgs: { v } } }] },
        { labels: { "example.com/zone": zone }, kubeletExtraArgs: ["--a=1"] },
      );
    const [olds, news] = [layers(1, "a"), layers(2, "b")];
    expect(
      originLines(changedPaths(olds.settings, news.settings), olds.settings, news.settings, news.layers),
    ).to.include.members([
      "kubeletExtraArgs --v comes from clusterClass[1].nodeDefaults",
      "labels.example.com/zone comes from pool",
    ]);
  });

  it("merge a machineSpec, whose size and disk fall back from pool to cluster", () => {
    const ofCluster = {
      clusterClass: { nodeDefaults: { machineSpec: { size: "s", disk: { gib: 80, kind: "ssd" }, spot: true } } },
      poolClasses: { big: { machineSpec: { size: "l", extraArgs: { a: 1 } } } },
    };
    expect(
      machineSpecOf(ofCluster, { poolClass: "big", machineSpec: { disk: { gib: 200 }, spot: null } }),
    ).to.deep.equal({
      size: "l",
      disk: { gib: 200, kind: "ssd" },
      extraArgs: { a: 1 },
    });
  });
});

describe("a health check", () => {
  const [reboot, limited, off, on] = [
    { remediation: "reboot" },
    { maxUnhealthy: 1 },
    { enabled: false },
    { enabled: true },
  ];
  const cases: [string, (object | null)[], object | undefined][] = [
    ["is off where nothing defines it", [], undefined],
    ["is on where the class defines it", [reboot], reboot],
    ["is replaced whole", [reboot, limited], { ...limited, remediation: "report" }],
    ["is switched off by enabled alone", [reboot, off], undefined],
    ["is switched on again with its definition", [{ ...reboot, ...off }, on], reboot],
    ["is removed by null", [reboot, null], undefined],
  ];
  const resolved = (checks: (object | null)[]) => stacked(checks.map((healthCheck) => ({ healthCheck }))).healthCheck;
  for (const [name, checks, expected] of cases)
    it(
      name,
      () =>
        void (expected ? expect(resolved(checks)).to.include(expected) : expect(resolved(checks)).to.equal(undefined)),
    );

  it("cannot be enabled without a definition", () =>
    void expect(() => resolved([on])).to.throw(/no layer defines one/));
});

describe("a paused resource", () => {
  it("keeps all that it had, but for how to log in", () => {
    const olds = {
      paused: false,
      labels: { a: "1" },
      cluster: { version: "1", ssh: { user: "a" } },
      secretPaths: [["labels"]],
    };
    const news = { paused: true, taints: [], cluster: { version: "2", ssh: { user: "b" } }, secretPaths: [] };
    expect(held(olds, news)).to.deep.equal({ ...olds, paused: true, cluster: { version: "1", ssh: { user: "b" } } });
  });
});
