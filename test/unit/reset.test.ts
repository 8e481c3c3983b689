import fc from "fast-check";
import { expect } from "chai";
import type { MachineState } from "../../provider/plan/ownership";
import type { EtcdMember } from "../../provider/plan/quorum";
import { type ClusterFate, type Listing, mayReset, type ResetRequest } from "../../provider/plan/reset";
import type { MachineRecord } from "../../provider/stored/machine-record";
import { holds } from "../support/seed";

const claimant = { token: "t", hostId: "host-1", nodeId: "node-1" };
const own = { resource: "urn-a", hostId: "host-1", nodeId: "node-1" };
const successor = { resource: "urn-a", hostId: "host-2" };
const clusterId = "sha256:ours";

type Facts = Partial<MachineRecord> & { state?: Partial<MachineState> };
const machineWith = ({ state, ...record }: Facts): MachineState => ({
  record: {
    ...{ format: 1, stack: "s", cluster: "c", role: "worker", token: "t", nodeName: "n", nodeIp: "192.0.2.1" },
    ...{ claims: [own], keptCniFiles: [], clusterId, ...record },
  },
  membership: "member",
  clusterId,
  ...state,
});
const outcome = (request: ResetRequest) => {
  const verdict = mayReset(request);
  return verdict.isAllowed ? "allowed" : verdict.reason;
};
const member = (ip: string, isHealthy = true): EtcdMember => ({ id: ip, name: ip, ip, isHealthy, isLearner: false });
const controlPlane = { role: "controlPlane" } as const;
const foreign = { state: { clusterId: "sha256:theirs" } };

describe("releasing a machine whose Host is deleted", () => {
  const unclaimed = { claims: [{ resource: "urn-a", hostId: "host-1" }], clusterId: undefined };
  const cases: [string, Facts, Listing, ClusterFate, string][] = [
    ["one that never joined", { state: { membership: "none" } }, "unknown", "running", "allowed"],
    ["a worker in a destroy", {}, "unknown", "deleted", "allowed"],
    ["a worker whose API is gone, in a resumed destroy", {}, "unknown", "silent", "allowed"],
    ["such a worker that never recorded its cluster", { clusterId: undefined }, "unknown", "silent", "cluster stays"],
    ["such a worker that was adopted", { adoptedFrom: {} }, "unknown", "silent", "cluster stays"],
    ["a worker of a running cluster", {}, "unknown", "running", "cluster stays"],
    ["a worker of an adoption that is undone", { adoptedFrom: {} }, "unknown", "let go", "adoption"],
    ["a machine that is being adopted", { adoption: {} }, "unknown", "deleted", "adoption"],
    ["a worker whose Host was replaced", { claims: [successor] }, "unknown", "silent", "other claim"],
    ["a machine that the program lists", {}, "listed", "deleted", "listed"],
    ["a machine after a failed create", {}, "in doubt", "deleted", "in doubt"],
    ["a machine in another cluster", foreign, "unlisted", "deleted", "other cluster"],
    ["a rebuilt machine", { token: "other" }, "unlisted", "deleted", "not ours"],
    ["a machine that another stack adopted", { formerHostIds: ["host-1"] }, "unlisted", "deleted", "not ours"],
    [
      "a control plane of a deleted cluster",
      { ...controlPlane, isClusterDeleted: true },
      "unknown",
      "running",
      "allowed",
    ],
    ["a control plane that missed the deletion", controlPlane, "unknown", "deleted", "cluster stays"],
    ["a control plane with no word of a deletion", controlPlane, "unlisted", "silent", "cluster stays"],
    [
      "a control plane that an earlier release joined",
      { ...controlPlane, ...unclaimed },
      "unknown",
      "silent",
      "cluster stays",
    ],
    [
      "an abandoned init",
      { ...controlPlane, ...unclaimed, state: { isJoinUnfinished: true } },
      "unknown",
      "running",
      "allowed",
    ],
    [
      "a control plane that may have half joined etcd",
      { ...controlPlane, state: { membership: "incomplete" } },
      "unknown",
      "running",
      "cluster stays",
    ],
  ];
  for (const [name, facts, listing, fate, expected] of cases)
    it(`${name}: ${expected}`, () =>
      void expect(
        outcome({ action: "release machine", machine: machineWith(facts), claimant, listing, fate }),
      ).to.equal(expected));
});

describe("removing a node", () => {
  const cases: [string, Facts, Listing, string][] = [
    ["that the whole program lacks, whatever claims are left", { claims: [own, successor] }, "unlisted", "allowed"],
    ["that holds the only claim", {}, "unknown", "allowed"],
    ["beside another claim", { claims: [own, successor] }, "unknown", "other claim"],
    ["that has been replaced on its Host", { claims: [{ ...own, nodeId: "node-2" }] }, "unknown", "other claim"],
    ["in another cluster, with no record of ours", { ...foreign, clusterId: undefined }, "unlisted", "other cluster"],
    ["that is a member and has no CA", { state: { clusterId: undefined } }, "unlisted", "other cluster"],
  ];
  for (const [name, facts, listing, expected] of cases)
    it(`${name}: ${expected}`, () =>
      void expect(
        outcome({ action: "remove node", machine: machineWith(facts), claimant, clusterId, listing }),
      ).to.equal(expected));
});

describe("erasing a control plane's data", () => {
  const cases: [string, EtcdMember[], string][] = [
    ["once etcd has dropped it", [member("192.0.2.2")], "allowed"],
    ["while it is a member, even one that is down", [member("192.0.2.1", false), member("192.0.2.2")], "etcd"],
    ["while a member cannot be placed", [member("cp-1.example.com", false), member("192.0.2.2")], "etcd"],
    ["when no other member is seen", [], "etcd"],
  ];
  for (const [name, etcd, expected] of cases)
    it(`${name}: ${expected}`, () =>
      void expect(
        outcome({ action: "reset node", machine: machineWith(controlPlane), claimant, clusterId, etcd }),
      ).to.equal(expected));

  it("tries init again only over its own unfinished one", () => {
    const retry = (membership: MachineState["membership"], isOwnInit: boolean) =>
      outcome({
        action: "retry init",
        machine: machineWith({ clusterId: undefined, state: { membership } }),
        claimant,
        isOwnInit,
      });
    expect([retry("incomplete", true), retry("incomplete", false), retry("member", true)]).to.deep.equal([
      "allowed",
      "no evidence",
      "no evidence",
    ]);
  });

  it("never removes etcd's last member", () => {
    const leaver = member("192.0.2.1");
    expect(outcome({ action: "remove etcd member", members: [leaver], leaver })).to.equal("etcd");
  });
});

describe("any release", () => {
  const maybe = <T>(value: T) => fc.constantFrom(value, undefined);
  const requests = fc.record({
    record: fc.record({
      role: fc.constantFrom("worker" as const, "controlPlane" as const),
      claims: fc.subarray([own, successor]),
      isClusterDeleted: maybe(true),
      adoptedFrom: maybe({}),
    }),
    state: fc.record({ clusterId: fc.constantFrom(clusterId, "sha256:theirs"), isJoinUnfinished: fc.boolean() }),
    listing: fc.constantFrom<Listing>("listed", "unlisted", "unknown", "in doubt"),
    fate: fc.constantFrom<ClusterFate>("deleted", "let go", "running", "silent"),
  });

  it("erases a member only if it is ours and unwanted, and a control plane only with its cluster", () =>
    holds(
      fc.property(requests, ({ record, state, listing, fate }) => {
        if (
          outcome({
            action: "release machine",
            machine: machineWith({ ...record, state }),
            claimant,
            listing,
            fate,
          }) !== "allowed"
        )
          return;
        expect(state.clusterId).to.equal(clusterId);
        expect(listing).to.be.oneOf(["unlisted", "unknown"]);
        expect(record.role === "worker" ? fate !== "running" : record.isClusterDeleted).to.equal(true);
      }),
    ));
});
