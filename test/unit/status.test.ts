import { expect } from "chai";
import type { ClusterStatus, MachineStatus, NodeStatus } from "../../provider/plan/status";
import { problemsOf } from "../../provider/plan/status-problems";
import { Secrets } from "../../provider/redaction";
import { exportSchema, storedClusters } from "../../provider/resources/stored-clusters";
import { fixtureState } from "../fixtures/fixture";

const space = { size: 10, inUse: 9, quota: 100, alarms: [], isLeader: false };
const machine: MachineStatus = {
  stoppedUnits: [],
  downComponents: [],
  jobs: [],
  halfDone: [],
  hasEtcdQuorum: true,
  space,
};
const silent = { machine: undefined, failure: { problem: "cannot connect", next: "", isSilent: true } };

function cluster(more: Partial<ClusterStatus>, ...edits: Partial<NodeStatus>[]): ClusterStatus {
  const nodes = ["a", "b", "c"].map((name, index): NodeStatus => ({
    ...{ name, role: "controlPlane", address: name, nodeName: name, isPaused: false, machine, drift: [] },
    node: { readiness: "Ready", isCordoned: false },
    ...edits[index],
  }));
  return {
    name: "prod",
    id: "1",
    isApiUp: true,
    nodes,
    etcd: {},
    expiries: [],
    hasBackupSchedule: false,
    drift: [],
    workloads: [],
    waiting: [],
    failures: [],
    halfDone: [],
    unfinished: [],
    isRotationHeld: false,
    ...more,
  };
}

describe("the problems of a status", () => {
  const notReady = { node: { readiness: "NotReady", isCordoned: false } } as const;
  const down = { isApiUp: false };
  const cases: [string, ClusterStatus, RegExp][] = [
    ["a healthy cluster", cluster({}), /^$/],
    ["a node that someone has cordoned", cluster({}, { node: { readiness: "Ready", isCordoned: true } }), /^$/],
    ["a dead machine", cluster({}, { ...silent, ...notReady }), /^is down.*another host/],
    ["a running machine that SSH misses", cluster({}, silent), /^does not answer SSH(?!.*remove)/],
    [
      "lost quorum",
      cluster(
        down,
        { ...silent, node: undefined },
        { ...silent, node: undefined },
        { machine: { ...machine, hasEtcdQuorum: false, downComponents: ["etcd"] } },
      ),
      /^etcd has no quorum.*remove none.*(\nis down\. Start the machine\.){2}$/,
    ],
    [
      "no way to any control plane",
      cluster(down, silent, silent, silent),
      /^none of its control planes can be reached/,
    ],
    ["API servers that are down beside a good etcd", cluster(down), /^no API server is ready/],
    [
      "a stopped kubelet, once",
      cluster({}, { ...notReady, machine: { ...machine, stoppedUnits: ["kubelet"] } }),
      /^kubelet is stopped[^\n]*$/,
    ],
    [
      "a full etcd",
      cluster({}, { machine: { ...machine, space: { ...space, size: 99, alarms: ["NOSPACE"] } } }),
      /NOSPACE.*pulumi up --refresh/,
    ],
    ["drift on a paused node", cluster({}, { isPaused: true, drift: ["x"] }), /Unpause it/],
    [
      "a change whose job still runs",
      cluster({}, { machine: { ...machine, halfDone: ["x"], jobs: ["change"] } }),
      /Wait: the job change/,
    ],
    [
      "a kubelet that a job has stopped",
      cluster({}, { machine: { ...machine, stoppedUnits: ["kubelet"], jobs: ["change"] } }),
      /^kubelet is stopped\. Wait: the job change[^\n]*$/,
    ],
    [
      "a Ready node that evicts",
      cluster({}, { node: { readiness: "Ready", isCordoned: false, pressures: ["DiskPressure"] } }),
      /^its Node has DiskPressure/,
    ],
    [
      "an external etcd's certificate near its end",
      cluster({
        expiries: [{ what: "etcd.external.clientCert", at: "2000-01-01", isDue: true, argument: "etcd.external" }],
      }),
      /Give etcd.external a new clientCert/,
    ],
    [
      "a CA near its end",
      cluster({ expiries: [{ what: "the CA", at: "2000-01-01", isDue: true, argument: "rotate.ca" }] }),
      /^the CA expired on 2000-01-01.*rotate\.ca/,
    ],
    ["a held rotation", cluster({ isRotationHeld: true }), /take keepOldCa out/],
    ["a cluster that was never created", cluster({ id: undefined, nodes: [] }), /^it has not been created/],
  ];
  for (const [name, status, expected] of cases)
    it(`fit ${name}`, () =>
      expect(
        problemsOf(status)
          .map(({ problem, next }) => `${problem}. ${next}`)
          .join("\n"),
      ).to.match(expected));
});

describe("the clusters of a stack's state", () => {
  it("are one, after a rename that has reached the inputs of all resources and the outputs of some", () => {
    const state = exportSchema.parse(fixtureState("0.2.0"));
    for (const { type, inputs, outputs } of state.deployment!.resources!)
      for (const properties of /:(Host|\w+Node)$/.test(type) ? [inputs, outputs] : [inputs]) {
        if (type.endsWith(":Cluster")) properties.name = "renamed";
        if (properties.clusterName) properties.clusterName = "renamed";
        if (properties.cluster) Object.assign(properties.cluster, { name: "renamed" });
      }
    const found = storedClusters(state, new Secrets());
    expect(found.map(({ name, nodes, kubeconfig }) => [name, nodes.length, !!kubeconfig])).to.deep.equal([
      ["renamed", 2, true],
    ]);
  });
});
