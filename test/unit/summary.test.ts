import { expect } from "chai";
import fc from "fast-check";
import { type Action, disrupts } from "../../provider/plan/actions";
import { type PlannedChange, summarize, type Topology } from "../../provider/plan/summary";
import { currentAction } from "../../provider/runtime/transaction";

const topology = (count: number, more: Partial<Topology> = {}): Topology => ({
  controlPlanes: ["a", "b", "c"].slice(0, count),
  hasStackedEtcd: true,
  ...more,
});
const linesOf = (changes: PlannedChange[], of = topology(3)) =>
  summarize("prod", changes, of)!.text.split(/\n */).slice(1);

describe("a cluster's summary", () => {
  const [apiServer, etcd] = [disrupts("x", { interrupts: "apiServer" }), disrupts("x", { interrupts: "etcd" })];
  const cases: [string, Action, Topology, string][] = [
    ["the only API server", apiServer, topology(1), "The API pauses, since a is the only control plane."],
    ["one of two API servers", apiServer, topology(2), "The API stays up."],
    ["one of two etcd members", etcd, topology(2), "The API pauses, since etcd needs both of its two members."],
    [
      "one of two control planes with an external etcd",
      etcd,
      topology(2, { hasStackedEtcd: false }),
      "The API stays up.",
    ],
    ["one of three etcd members", etcd, topology(3), "The API stays up."],
    [
      "the control plane that is the endpoint",
      apiServer,
      topology(3, { endpointOwner: "a" }),
      "The API pauses, since a is its endpoint.",
    ],
    ["the only scheduler", disrupts("x"), topology(1), "The API stays up."],
    [
      "what a fix may need",
      disrupts("x", { isUncertain: true }),
      topology(2),
      "The API may pause, since etcd needs both of its two members.",
    ],
  ];
  for (const [name, action, of, expected] of cases)
    it(`says what restarting ${name} does to the API`, () => {
      expect(linesOf([{ kind: "ControlPlaneNode", name: "a", actions: [action] }], of).at(-1)).to.equal(expected);
    });

  it("says which workers have an action that others lack, and how pools take turns", () => {
    const worker = (name: string, pool: string, ...texts: string[]): PlannedChange => ({
      kind: "WorkerNode",
      name,
      pool,
      maxUnavailable: 2,
      actions: texts.map((text) => disrupts(text)),
    });
    expect(linesOf([worker("w10", "x", "restart"), worker("w2", "y", "drain", "restart")])[0]).to.equal(
      "1. w2 and w10, 2 at a time in each pool: drain (w2); restart",
    );
  });

  it("stays short and narrow, with any loss first, whatever the nodes do", () => {
    const change = fc.record({
      kind: fc.constantFrom("Host", "ControlPlaneNode", "WorkerNode"),
      isErased: fc.boolean(),
      fix: fc.nat(300),
      does: fc.subarray(["drain", "reboot", "restart kubelet"]),
    });
    fc.assert(
      fc.property(fc.array(change, { minLength: 1, maxLength: 500, size: "max" }), (given) => {
        const { text, losesData } = summarize(
          "prod",
          given.map(({ kind, isErased, fix, does }, index) => ({
            kind,
            name: `node-${index}`,
            actions: [
              ...does.map((one) => disrupts(one)),
              disrupts(`fix: file ${fix} differs`, {
                isFix: true,
                loss: isErased ? `ERASES node-${index}.` : undefined,
              }),
            ],
          })),
          topology(3),
        )!;
        const lines = text.split("\n");
        expect(lines).to.have.length.below(20);
        expect(Math.max(...lines.map(({ length }) => length))).to.be.at.most(96);
        expect([losesData, lines[1]!.includes("ERASES")]).to.deep.equal(
          Array(2).fill(given.some(({ isErased }) => isErased)),
        );
      }),
      { seed: 1, numRuns: 50 },
    );
  });
});

describe("the step on a row", () => {
  const parts = [{}, { action: "restart etcd" }, {}, { action: "restart kubelet" }];
  const cases: [string[], string][] = [
    [[], "restart etcd"],
    [["begun-0", "begun-1", "begun-2"], "restart etcd"],
    [["begun-1", "begun-3"], "restart kubelet"],
    [["begun-0", "begun-1", "undoing"], "ROLL BACK, after a failure to restart etcd"],
  ];
  for (const [marks, step] of cases)
    it(`after ${marks.join() || "no mark"} is: ${step}`, () =>
      expect(currentAction("change", parts, marks)).to.equal(step));
});
