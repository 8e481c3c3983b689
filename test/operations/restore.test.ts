import { expect } from "chai";
import type { FakeStack } from "../fake/stack";
import { a, b, itIsSafe, program, refusal, runningCluster, small } from "./support";

const cluster = { restore: { id: "first", from: { hostPath: "/backup.tar.gz" } } };
const restore = (stack: FakeStack) => stack.up(program({ cluster }));

describe("restoring onto the control planes", () => {
  const two = { controlPlanes: { a, b }, workers: {} };
  itIsSafe({
    given: () => runningCluster(program(two)),
    run: (stack) => stack.up(program({ ...two, cluster })),
    events: ["build restored data", "stop static pods", "swap data", "start static pods"].flatMap((event) =>
      ["h1", "h2"].map((host) => `${host}: ${event}`),
    ),
  });

  it("stops nothing if one of them cannot build the data", async () => {
    const stack = await runningCluster();
    stack.host("h2").failsJob = /snapshot restore/;
    const { events } = await refusal(stack, restore);
    expect(events).to.deep.equal(["h1: build restored data", "h3: build restored data"]);
  });

  it("happens once for one id, even if the state forgets it", async () => {
    const stack = await runningCluster();
    const { state } = stack.clone();
    await restore(stack);
    stack.state = state;
    expect(await restore(stack)).to.deep.equal([]);
  });
});

describe("restoring onto a new machine", () => {
  itIsSafe({
    async given() {
      const stack = await runningCluster(small());
      stack.host("h1").isUp = false;
      return stack;
    },
    run: (stack) => stack.up(program({ cluster, controlPlanes: { fresh: { host: "h5" } } })),
    events: ["h5: beforeJoin hook", "h5: init from a backup", "h1: delete Node", "h5: afterJoin hook"],
  });
});
