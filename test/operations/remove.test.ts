import { expect } from "chai";
import type { FakeStack } from "../fake/stack";
import { a, b, itIsSafe, program, refusal, runningCluster, small } from "./support";

const withoutControlPlane = (stack: FakeStack) => stack.up(program({ controlPlanes: { a, b } }));
const withoutWorker = (stack: FakeStack) => stack.up(program({ workers: {} }));

describe("removing a control plane", () => {
  itIsSafe({
    run: withoutControlPlane,
    events: ["beforeDrain hook", "cordon", "beforeReset hook", "leave etcd", "reset", "delete Node", "release"].map(
      (event) => `h3: ${event}`,
    ),
  });

  it("is refused before the drain while another is down", async () => {
    const stack = await runningCluster();
    stack.host("h2").isUp = false;
    const { message, events } = await refusal(stack, withoutControlPlane);
    expect([events, stack.world.etcd]).to.deep.equal([[], ["h1", "h2", "h3"]]);
    expect(message).to.match(/quorum/);
  });

  it("puts the node back in service, and leaves etcd whole, if a hook fails", async () => {
    const stack = await runningCluster();
    stack.host("h3").failsJob = /beforeReset/;
    const { events } = await refusal(stack, withoutControlPlane);
    expect(events).to.deep.equal(["h3: beforeDrain hook", "h3: cordon", "h3: uncordon"]);
  });
});

describe("removing a control plane that is dead", () => {
  itIsSafe({
    async given() {
      const stack = await runningCluster();
      stack.host("h3").isUp = false;
      return stack;
    },
    run: withoutControlPlane,
    events: ["h3: leave etcd", "h3: delete Node"],
  });
});

describe("removing a worker", () => {
  itIsSafe({
    given: () => runningCluster(small()),
    run: (stack) => stack.up(small({ workers: {} })),
    events: ["beforeDrain hook", "cordon", "evict", "beforeReset hook", "reset", "delete Node", "release"].map(
      (event) => `h4: ${event}`,
    ),
  });

  it("resets nothing while a disruption budget holds its pod", async () => {
    const stack = await runningCluster();
    stack.world.refusesEvictions = true;
    const { message, events } = await refusal(stack, withoutWorker);
    expect(events).to.deep.equal(["h4: beforeDrain hook", "h4: cordon", "h4: uncordon"]);
    expect(message).to.include("disruption budget");
  });
});

describe("destroying a cluster", () => {
  itIsSafe({
    run: (stack) => stack.destroy(),
    events: ["h1: back up", ...["h4", "h3", "h2", "h1"].flatMap((host) => [`${host}: reset`, `${host}: release`])],
  });

  it("resets nothing while a control plane is down", async () => {
    const stack = await runningCluster();
    stack.host("h2").isUp = false;
    expect((await refusal(stack, () => stack.destroy())).events).to.deep.equal([]);
  });

  it("takes neither a worker nor the network from a cluster that stays, and the next `up` has them again", async () => {
    const stack = await runningCluster();
    const objects = [...stack.world.objects.keys()];
    expect(await stack.destroy((urn) => /^(Fleet|CniConfig)|::w$/.test(urn))).to.deep.equal([]);
    expect([...stack.world.objects.keys()]).to.deep.equal(objects);
    expect(await stack.up(program())).to.deep.equal([]);
  });

  it("resets no machine whose Host alone is deleted", async () => {
    const stack = await runningCluster();
    expect(await stack.destroy((urn) => urn.startsWith("Host"))).to.deep.equal([]);
  });
});

describe("renaming a cluster", () => {
  itIsSafe({ given: () => runningCluster(small()), run: (stack) => stack.up(small({ name: "other" })), events: [] });
});
