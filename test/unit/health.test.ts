import { expect } from "chai";
import { resolveHealthCheck } from "../../provider/config/health-check";
import { decideRepair, type Health, judgeHealth, judgeNode, stillTried } from "../../provider/plan/health";
import type { KubeNode } from "../../provider/plan/objects";

const NOW = Date.parse("2030-01-01T00:00:00Z");
const ago = (minutes: number) => new Date(NOW - minutes * 60_000).toISOString();
const check = (args: object = {}) => resolveHealthCheck("", [args])!;
const node = (status: string, minutes: number, { name = "n", age = 600 } = {}): KubeNode => ({
  metadata: { name, uid: "", resourceVersion: "", creationTimestamp: ago(age) },
  spec: {},
  status: { conditions: [{ type: "Ready", status, lastTransitionTime: ago(minutes) }] },
});

describe("the verdict on a Node", () => {
  const onlyFalse = { unhealthyConditions: [{ type: "Ready", status: "False", timeout: "1m" }] };
  const cases: [string, KubeNode | undefined, object, "healthy" | "pending" | "due"][] = [
    ["that is Ready", node("True", 60), {}, "healthy"],
    ["that is gone", undefined, {}, "due"],
    ["that has been silent for just its timeout", node("Unknown", 5), {}, "pending"],
    ["that has been silent for longer", node("Unknown", 6), {}, "due"],
    ["in a state that the check does not list", node("Unknown", 60), onlyFalse, "healthy"],
    ["that is starting", node("False", 9, { age: 9 }), {}, "pending"],
    ["that never became Ready", node("False", 11, { age: 11 }), {}, "due"],
    ["that may start for ever", node("False", 99, { age: 99 }), { nodeStartupTimeout: "0s" }, "pending"],
  ];
  for (const [name, live, args, expected] of cases) {
    it(`${name} is ${expected}`, () => {
      const verdict = judgeNode(live, check(args), NOW);
      expect(verdict ? (verdict.isDue ? "due" : "pending") : "healthy").to.equal(expected);
    });
  }

  it("counts its group's pending and missing Nodes, and no others", () => {
    const nodes = [
      node("Unknown", 9),
      node("False", 1, { name: "pending" }),
      node("True", 9, { name: "well" }),
      node("False", 9, { name: "paused" }),
    ];
    expect(judgeHealth("n", ["n", "pending", "well", "gone"], nodes, check(), NOW)).to.include({
      unhealthy: 3,
      total: 4,
    });
  });
});

describe("a repair", () => {
  const health = (unhealthy: number, total: number): Health => ({
    reason: "",
    isDue: true,
    isStarting: false,
    unhealthy,
    total,
  });
  const cases: [number, number, object, boolean][] = [
    [6, 6, {}, true],
    [2, 6, { maxUnhealthy: "40%" }, true],
    [3, 6, { maxUnhealthy: "40%" }, false],
    [1, 2, { maxUnhealthy: "40%" }, false],
    [2, 2, { maxUnhealthy: "50%" }, false],
    [3, 6, { maxUnhealthy: 0, unhealthyRange: { min: 3, max: 5 } }, true],
    [2, 6, { unhealthyRange: { min: 3, max: 5 } }, false],
    [1, 6, { remediation: "report" }, false],
  ];
  for (const [unhealthy, total, args, isMade] of cases) {
    it(`is ${isMade ? "" : "not "}made with ${unhealthy} of ${total} unhealthy and ${JSON.stringify(args)}`, () => {
      expect(decideRepair(health(unhealthy, total), check({ remediation: "restart", ...args }))?.repair).to.equal(
        isMade ? "restart" : undefined,
      );
    });
  }

  it("is not repeated, though another may be tried", () => {
    const tried = { remediation: "restart", awaitsNetwork: false } as const;
    expect(
      ["restart", "reboot"].map((remediation) => decideRepair(health(1, 1), check({ remediation }), tried)?.repair),
    ).to.deep.equal([undefined, "reboot"]);
  });

  it("counts as having helped once the node has been Ready", () => {
    const tried = { remediation: "rejoin", awaitsNetwork: true } as const;
    const seen = [undefined, health(1, 1), { ...health(1, 1), isStarting: true }];
    expect(seen.map((one) => stillTried(tried, one))).to.deep.equal([undefined, undefined, tried]);
  });
});
