import { expect } from "chai";
import type { NodeInputs } from "../../provider/config/node-inputs";
import { nodeSettings } from "../../provider/config/node-settings";
import { clusterForControlPlane, clusterForWorker, memberSettings } from "../../provider/config/resource-inputs";
import { CONTROL_PLANE_LABEL, type Role } from "../../provider/config/settings";
import { asJson } from "../../provider/config/values/objects";
import { UNKNOWN } from "../../provider/config/values/unknown";
import { textsOf } from "../../provider/plan/actions";
import { budgetHolders, budgetSize } from "../../provider/plan/budget";
import { isRenewalDue, nameDifferences } from "../../provider/plan/certificates";
import { changedPaths } from "../../provider/plan/changes";
import { clusterRefusals } from "../../provider/plan/cluster-change";
import { needsRenewal, realChanges } from "../../provider/plan/node-change";
import { nodePlan } from "../../provider/plan/node-plan";
import type { KubeNode } from "../../provider/plan/objects";
import { restartRefusal } from "../../provider/plan/quorum";
import { checkSkew, etcdRefusal } from "../../provider/plan/upgrade";
import { markCopies } from "../../provider/pulumi/secrets";
import { CORDON_ANNOTATION, MACHINE_ANNOTATION, POOL_ANNOTATION } from "../../provider/stored/names";
import { toWire } from "../../sdk/wire";
import { clusterSettings } from "../support/settings";

const settings = (args: object = {}) => clusterSettings("c", toWire({ version: "1.33.4", ...args }));

describe("the plan for a node", () => {
  function node(role: Role, { cluster, ...args }: { cluster?: object }) {
    const own = settings(cluster);
    return asJson({
      ...memberSettings(nodeSettings(role, "n", toWire({ host: "a", ...args })), own.version),
      cluster: (role === "worker" ? clusterForWorker : clusterForControlPlane)("c", own),
    });
  }
  const cases: [string, Role, object, string[]][] = [
    [
      "a scheduler flag",
      "controlPlane",
      { cluster: { scheduler: { extraArgs: ["--v=1"] } } },
      ["restart kube-scheduler"],
    ],
    ["the same, on a worker", "worker", { cluster: { scheduler: { extraArgs: ["--v=1"] } } }, []],
    ["a managed flag", "controlPlane", { cluster: { apiServer: { extraArgs: ["--secure-port=1"] } } }, []],
    [
      "null for a flag that no refresh has seen",
      "controlPlane",
      { cluster: { apiServer: { extraArgs: { other: null } } } },
      ["restart kube-apiserver"],
    ],
    [
      "null for a foreign flag",
      "controlPlane",
      { cluster: { apiServer: { extraArgs: { theirs: null } } } },
      ["restart kube-apiserver"],
    ],
    [
      "a global probe",
      "controlPlane",
      { cluster: { probes: { startup: { periodSeconds: 3 } } } },
      ["restart kube-apiserver", "restart kube-controller-manager", "restart kube-scheduler"],
    ],
    [
      "a mounted file",
      "controlPlane",
      { files: { "/a": { content: "", mountInto: ["apiServer"] } } },
      ["write /a", "restart kube-apiserver"],
    ],
    [
      "a taint that keeps pods off",
      "worker",
      { taints: [{ key: "k", effect: "NoSchedule" }] },
      ["set taints; nothing restarts"],
    ],
    [
      "a taint that evicts",
      "worker",
      { taints: [{ key: "k", effect: "NoExecute" }] },
      ["set taints; nothing restarts", "evict the pods that do not tolerate k, all at once"],
    ],
    [
      "files that are not known yet",
      "worker",
      { files: UNKNOWN },
      ["write files", "restart what its files ask for, which is not known yet"],
    ],
    [
      "a file that is not known yet",
      "worker",
      { files: { "/a": UNKNOWN } },
      ["write /a", "restart what its files ask for, which is not known yet"],
    ],
    ["a file's content that is not known yet", "worker", { files: { "/a": { content: UNKNOWN } } }, ["write /a"]],
    [
      "a reboot that is not known yet",
      "worker",
      { maintenance: { id: "1", reboot: UNKNOWN } },
      ["drain", "reboot if maintenance asks for it", "uncordon"],
    ],
    [
      "another source of software",
      "worker",
      { cluster: { install: { source: "preinstalled" } } },
      ["restart kubelet if its program moves"],
    ],
    ["a kubelet setting", "worker", { kubelet: { maxPods: 5 } }, ["restart kubelet; pods keep running"]],
    ["a version", "worker", { cluster: { version: "1.34.3" } }, ["drain", "upgrade kubelet to 1.34.3", "uncordon"]],
    ["a version, on a worker that is held back", "worker", { cluster: { version: "1.34.3" }, version: "1.33.4" }, []],
    [
      "a component that is not known yet",
      "controlPlane",
      { cluster: { scheduler: UNKNOWN } },
      ["restart kube-scheduler"],
    ],
  ];
  for (const [name, role, edit, plan] of cases) {
    it(`for ${name} is: ${plan.join(", ") || "nothing"}`, () => {
      const [olds, news] = [node(role, {}), node(role, edit)];
      expect(
        textsOf(nodePlan(realChanges(changedPaths(olds, news), olds, news, { apiServer: ["--theirs=1"] }), olds, news)),
      ).to.deep.equal(plan);
    });
  }

  it("trusts the stored expiry until the renewal timer has been set up", () => {
    const [byRuns, byTimer] = [false, true].map(
      (autoRenew) => node("controlPlane", { cluster: { certificates: { autoRenew } } }) as NodeInputs,
    ) as [NodeInputs, NodeInputs];
    const certificatesExpireAt = new Date().toISOString();
    expect([byRuns, byTimer].map((olds) => needsRenewal({ ...olds, certificatesExpireAt }, byTimer))).to.deep.equal([
      true,
      false,
    ]);
  });
});

describe("an edit to a cluster", () => {
  const machine = (address: string) => ({
    name: address,
    hostId: address,
    address,
    identity: { token: address, hostKey: "", nodeName: "n", nodeIp: address },
  });
  const cluster = (args: object, hosts = ["192.0.2.1"]) =>
    asJson({ ...clusterForControlPlane("c", settings(args)), controlPlanes: hosts.map(machine) });
  const direct = { endpoint: "192.0.2.1:6443" };
  const elsewhere = (resource: string) => ({
    etcd: { resourceServers: [{ resource, endpoints: ["https://192.0.2.9:2379"] }] },
  });
  const cases: [string, ReturnType<typeof cluster>, RegExp?, object?][] = [
    ["a patch release", cluster({ version: "1.33.9" })],
    ["the next minor release, with a new control plane", cluster({ version: "1.34.0" }, ["192.0.2.1", "192.0.2.2"])],
    [
      "values that are not known yet",
      cluster({
        version: UNKNOWN,
        networking: UNKNOWN,
        endpoint: UNKNOWN,
        etcd: UNKNOWN,
        certificates: UNKNOWN,
        install: UNKNOWN,
      }),
    ],
    ["a skipped release", cluster({ version: "1.35.0" }), /add this line.*\n {2}upgradeVia: \["1\.34\.\d+"\],$/],
    ["an earlier patch release", cluster({ version: "1.33.3" })],
    ["an earlier minor release", cluster({ version: "1.32.3" }), /cannot go back/],
    ["a DNS domain", cluster({ networking: { dnsDomain: "other" } }), /networking\.dnsDomain cannot change/],
    ["another endpoint", cluster(direct)],
    ["another image repository", cluster({ install: { imageRepository: "registry.example" } })],
    ["a port for the API", cluster({ apiPort: 8443 }), /apiPort cannot change/],
    ["the usual port for the API, written out", cluster({ apiPort: 6443 })],
    ["another etcd for events", cluster(elsewhere("/events"))],
    ["another etcd for Secrets", cluster(elsewhere("/secrets")), /cannot move \/secrets/],
    ["the loss of the Secrets' etcd", cluster({}), /cannot move \/secrets/, elsewhere("/secrets")],
    ["etcd as a service", cluster({ etcd: { hostService: true } }), /cannot be turned on/],
    [
      "the loss of the control plane that is the endpoint",
      cluster(direct, ["192.0.2.2"]),
      /only be replaced by one at 192\.0\.2\.1/,
      direct,
    ],
  ];
  for (const [name, news, message, before = {}] of cases) {
    it(`${message ? "may not be" : "may be"} ${name}`, () => {
      expect(clusterRefusals(cluster(before), news, changedPaths(cluster(before), news)).join()).to.match(
        message ?? /^$/,
      );
    });
  }

  it("keeps workers within the skew policy", () => {
    checkSkew("w", "1.31.4", "1.34.3");
    expect(() => checkSkew("w", "1.31.4", "1.35.0")).to.throw(/Raise it to 1\.32/);
    expect(() => checkSkew("w", "1.34.4", "1.34.3")).to.throw(/is ahead/);
  });

  it("moves etcd forward by one series at most", () => {
    const pinned = { version: "1.35.0", imageTag: "3.5.24-0" };
    expect(etcdRefusal({ ...pinned, imageTag: "3.5.16-0" }, { version: "1.35.0" })).to.include("newest 3.5 release");
    expect(etcdRefusal(pinned, { version: "1.36.0" })).to.equal(undefined);
    expect(etcdRefusal(pinned, { version: "1.37.0" })).to.include("from 3.5 to 3.7");
    expect(etcdRefusal({ version: "1.36.0" }, pinned)).to.include("from 3.6 to 3.5");
  });
});

describe("restarting the first etcd member of", () => {
  const cases = [
    ["a", true],
    ["a b", true],
    ["a b c", true],
    ["a! b c", true],
    ["a b c d e!", true],
    ["a b c!", false],
    ["a b c d!", false],
  ] as const;
  for (const [text, isAllowed] of cases) {
    it(`${text} is ${isAllowed ? "allowed" : "refused"}`, () => {
      const members = text
        .split(" ")
        .map((word) => ({ id: word, name: word, ip: word, isLearner: false, isHealthy: word.length === 1 }));
      expect(!restartRefusal(members, members[0]!)).to.equal(isAllowed);
    });
  }
});

describe("the workers' budget", () => {
  const node = (
    name: string,
    status = "True",
    message = "",
    labels = {},
    creationTimestamp = "2026-01-02",
  ): KubeNode => ({
    metadata: {
      name,
      uid: name,
      resourceVersion: "1",
      creationTimestamp,
      labels,
      annotations: { [MACHINE_ANNOTATION]: name },
    },
    spec: {},
    status: { conditions: [{ type: "Ready", status, message, lastTransitionTime: "2026-01-02" }] },
  });
  const [a, b, down] = [node("a"), node("b"), node("down", "Unknown")];
  const holdersOf = (maxUnavailable: number, nodes: KubeNode[], inProgress: string[], name: string, more = {}) =>
    budgetHolders({ name, maxUnavailable, ...more }, nodes, inProgress);
  const noted = (one: KubeNode, annotations: Record<string, string>) => ({
    ...one,
    metadata: { ...one.metadata, annotations: { ...one.metadata.annotations, ...annotations } },
  });
  const inPool = (one: KubeNode) => noted(one, { [POOL_ANNOTATION]: "web" });
  const cases: [string, ReturnType<typeof budgetHolders>, string[]?][] = [
    ["is free at first", holdersOf(1, [a, b], [], "a")],
    ["is used by one in progress", holdersOf(1, [a, b], ["b"], "a"), ["b"]],
    ["is used by one that is down", holdersOf(1, [a, down], [], "a"), ["down"]],
    ["counts one that is both only once", holdersOf(2, [a, down], ["down"], "a")],
    ["is each pool's own", holdersOf(1, [inPool(a), down], [], "a", { pool: "web" })],
    ["is used by one of the pool", holdersOf(1, [inPool(a), inPool(down)], [], "a", { pool: "web" }), ["down"]],
    [
      "is used by one that a killed run left drained",
      holdersOf(1, [a, noted(b, { [CORDON_ANNOTATION]: "true" })], [], "a"),
      ["b"],
    ],
    ["does not miss one that is down and leaving", holdersOf(1, [a, down], [], "a", { isLeaving: () => true })],
    [
      "does not count one that no program lists",
      holdersOf(1, [a, { ...down, metadata: { ...down.metadata, annotations: {} } }], [], "a"),
    ],
    ["lets one that is down be fixed", holdersOf(1, [a, down], [], "down")],
    ["does not count a join", holdersOf(1, [a, node("new", "False", "reason:NetworkPluginNotReady")], [], "a")],
    [
      "counts one that has lost its network",
      holdersOf(1, [a, node("old", "False", "NetworkPluginNotReady", {}, "2026-01-01")], [], "a"),
      ["old"],
    ],
    [
      "does not count a control plane",
      holdersOf(1, [a, node("cp", "Unknown", "", { [CONTROL_PLANE_LABEL]: "" })], [], "a"),
    ],
  ];
  for (const [name, holders, expected] of cases) it(name, () => void expect(holders).to.deep.equal(expected));

  it("rounds a percentage down, but not to nothing", () =>
    void expect([budgetSize("40%", 6), budgetSize("40%", 2)]).to.deep.equal([2, 1]));
});

describe("a certificate", () => {
  const isDue = (daysLeft: number, lifetimes: { validity: string; renewBefore?: string }) =>
    isRenewalDue(new Date(daysLeft * 86_400_000).toISOString(), lifetimes, 0);

  it("is renewed 30 days before its end, or in the last third of a short life", () => {
    expect([31, 29].map((days) => isDue(days, { validity: "365d" }))).to.deep.equal([false, true]);
    expect([4, 2].map((days) => isDue(days, { validity: "9d" }))).to.deep.equal([false, true]);
    expect(isDue(80, { validity: "365d", renewBefore: "90d" })).to.equal(true);
  });

  it("is reissued for a name that it lacks or should lose, however an IPv6 address is spelled", () => {
    const present = ["kubernetes", "FD00:0:0:0:0:0:0:1", "FD00:0:0:0:0:0:0:2"];
    expect(nameDifferences(present, ["fd00::1"], ["kubernetes", "fd00::2"])).to.deep.equal([]);
    expect(nameDifferences(present, ["fd00::1", "a.example"], ["kubernetes"])).to.deep.equal([
      "the API server's certificate lacks a.example",
      "the API server's certificate has fd00::2",
    ]);
  });
});

describe("a secret that merging copies", () => {
  it("is secret where it lands", () => {
    const raw = { secretPaths: [["extraArgs", "0", "value"]], extraArgs: [{ name: "token", value: "abc" }] };
    const merged = {
      secretPaths: raw.secretPaths,
      extraArgs: ["--token=abc"],
      flags: { kubelet: ["--token=abc"], scheduler: ["--v=1"] },
    };
    expect(markCopies(raw, merged).secretPaths).to.deep.equal([
      ["extraArgs", "0", "value"],
      ["flags", "kubelet"],
    ]);
  });
});
