import { expect } from "chai";
import fc from "fast-check";
import {
  type EtcdMember,
  joinRefusal,
  judgeMembershipChange,
  leaveRefusal,
  successor,
} from "../../provider/plan/quorum";
import { holds } from "../support/seed";

/** "a b! c?": a is healthy, b is down, c is a learner. */
const etcd = (text: string): EtcdMember[] =>
  text.split(" ").map((word) => ({
    id: word[0]!,
    name: word[0]!,
    ip: word[0]!,
    isHealthy: word.length === 1,
    isLearner: word.endsWith("?"),
  }));

describe("leaving etcd, for the first member of", () => {
  const cases: [string, string?][] = [
    ["a b c"],
    ["a b"],
    ["a! b c"],
    ["a? b"],
    ["a b c d!"],
    ["a b c d e!"],
    ["a b c!", "c is down, so the rest would lack quorum"],
    ["a b c d! e!", "d and e are down, so the rest would lack quorum"],
    ["a", "it is the last member, and holds the cluster's only data"],
    ["a b?", "it is the last member, and holds the cluster's only data"],
  ];
  for (const [members, because] of cases) {
    it(`${members}: ${because ?? "allowed"}`, () =>
      void expect(leaveRefusal(etcd(members), etcd(members)[0]!)?.because).to.equal(because));
  }

  it("hands leadership to a healthy member that stays", () => {
    const members = etcd("a b! c d");
    expect([successor(members, members[0]!, ["b", "d"])?.id, successor(members, members[0]!, [])?.id]).to.deep.equal([
      "d",
      "c",
    ]);
  });
});

describe("joining etcd", () => {
  it("needs every member healthy, and no learner", () => {
    expect(joinRefusal(etcd("a b c"))).to.equal(undefined);
    expect(joinRefusal(etcd("a b c!"))?.because).to.equal("c is down");
    expect(joinRefusal(etcd("a b?"))?.because).to.include("not finished");
  });
});

describe("a change of control planes", () => {
  const cases = [
    {
      name: "drops a dead member before its replacement joins",
      members: "a! b c",
      departingIps: ["a"],
      joiners: ["d"],
      stale: ["a"],
    },
    { name: "replaces the only member", members: "a", departingIps: ["a"], joiners: ["b"], stale: [] },
    { name: "shrinks to one", members: "a b c", departingIps: ["a", "b"], joiners: [], stale: [] },
    {
      name: "drops a dead and a healthy member together",
      members: "a! b c",
      departingIps: ["a", "b"],
      joiners: [],
      stale: ["a"],
    },
    { name: "drops a stranded learner", members: "a b?", departingIps: ["b"], joiners: ["b"], stale: ["b"] },
    {
      name: "refuses a healthy leaver beside a dead stayer",
      members: "a! b c",
      departingIps: ["c"],
      joiners: [],
      stale: [],
      refused: "c",
    },
    {
      name: "refuses a join beside a dead stayer",
      members: "a! b c",
      departingIps: [],
      joiners: ["d"],
      stale: [],
      refused: "d",
    },
  ];
  for (const { name, members, stale, refused, ...change } of cases) {
    it(name, () => {
      const verdict = judgeMembershipChange(etcd(members), change);
      expect([verdict.stale.map(({ id }) => id), verdict.refusal?.name]).to.deep.equal([stale, refused]);
    });
  }

  it("never ends without quorum if it starts with it and is allowed", () => {
    const hasQuorum = (health: boolean[]) => health.filter(Boolean).length > health.length / 2;
    const machines = fc.array(fc.record({ isHealthy: fc.boolean(), departs: fc.boolean() }), {
      minLength: 1,
      maxLength: 7,
    });
    holds(
      fc.property(machines, fc.nat(2), (given, joining) => {
        fc.pre(hasQuorum(given.map(({ isHealthy }) => isHealthy)));
        const members = given.map((machine, index) => ({
          ...machine,
          id: `${index}`,
          name: `${index}`,
          ip: `${index}`,
          isLearner: false,
        }));
        const joiners = ["x", "y"].slice(0, joining);
        const { refusal } = judgeMembershipChange(members, {
          departingIps: members.filter(({ departs }) => departs).map(({ ip }) => ip),
          joiners,
        });
        return (
          !!refusal ||
          hasQuorum([
            ...members.filter(({ departs }) => !departs).map(({ isHealthy }) => isHealthy),
            ...joiners.map(() => true),
          ])
        );
      }),
    );
  });
});
