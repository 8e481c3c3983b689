import { expect } from "chai";
import { claimRefusal, isLastClaim, type Owner, withClaim } from "../../provider/plan/ownership";
import type { MachineRecord } from "../../provider/stored/machine-record";

const owner: Owner = { stack: "org/infra/prod", cluster: "main", role: "worker" };
const claim = { resource: "urn-a", hostId: "host-1", nodeId: "node-1" };
const record: MachineRecord = {
  ...owner,
  format: 1,
  token: "t",
  nodeName: "n",
  nodeIp: "192.0.2.1",
  claims: [claim],
  keptCniFiles: [],
};

describe("claiming a machine", () => {
  const cases: [string, MachineRecord | undefined, string?][] = [
    ["a blank one", undefined],
    ["our own", record],
    ["one whose node has been removed", { ...record, stack: "other", isVacated: true }],
    ["one whose cluster is being renamed", { ...record, cluster: "old" }],
    ["another stack's", { ...record, stack: "org/infra/dev" }, "the stack org/infra/dev"],
    ["another cluster's", { ...record, cluster: "second" }, 'the cluster "second"'],
    ["one of another role", { ...record, role: "controlPlane" }, "it is a ControlPlaneNode"],
  ];
  for (const [name, found, because] of cases) {
    it(`${because ? "refuses" : "takes"} ${name}`, () => {
      const refusal = claimRefusal(found, owner, (cluster) => cluster !== "old");
      if (because) expect(refusal?.because).to.include(because);
      else expect(refusal).to.equal(undefined);
    });
  }

  it("takes over the claim that an interrupted run left", () => {
    expect(withClaim([claim], { resource: "urn-a", hostId: "host-2" })).to.deep.equal([
      { resource: "urn-a", hostId: "host-2" },
    ]);
  });
});

describe("the last claim out", () => {
  it("is a node that nothing else stands for", () =>
    void expect(isLastClaim(record, "host-1", "node-1")).to.equal(true));

  it("is not the old name of a renamed node, nor its new name if the rename is undone", () => {
    const renamed = { ...record, claims: withClaim([claim], { resource: "urn-b", hostId: "host-2" }) };
    expect([isLastClaim(renamed, "host-1", "node-1"), isLastClaim(renamed, "host-2")]).to.deep.equal([false, false]);
  });

  it("is not a node that has been succeeded on the same Host", () =>
    void expect(isLastClaim(record, "host-1", "node-0")).to.equal(false));
});
