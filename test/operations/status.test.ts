import { expect } from "chai";
import { runningCluster, small } from "./support";

describe("status", () => {
  it("finds nothing wrong with a new cluster, and changes nothing", async () => {
    const stack = await runningCluster();
    const hosts = structuredClone(stack.world.hosts);
    expect(await stack.problems()).to.deep.equal([]);
    expect(stack.world.hosts).to.deep.equal(hosts);
  });

  for (const [name, host] of [
    ["a", "h1"],
    ["w", "h4"],
  ] as const)
    it(`blames only ${name} if its machine hangs`, async () => {
      const stack = await runningCluster();
      stack.host(host).hangs = true;
      expect(await stack.problems()).to.deep.equal([`${name}: does not answer in time`]);
    });

  it("tells a rotation that is held from one that was killed, and from one that is done", async () => {
    const stack = await runningCluster(small());
    await stack.up(small({ cluster: { rotate: { ca: "1", keepOldCa: true } } }));
    expect(await stack.problems()).to.deep.equal([
      'Cluster "main": keepOldCa holds a rotation, so the old credentials still work',
    ]);
    await stack.up(small({ cluster: { rotate: { ca: "1" } } }));
    stack.faults.killsAfter = (script) => script.includes('"stage":"trust"');
    await stack.up(small({ cluster: { rotate: { ca: "2" } } })).catch(() => undefined);
    expect(await stack.problems()).to.deep.equal([
      'Cluster "main": rotate.ca is unfinished, so it still accepts its old CAs',
    ]);
    await stack.up(small({ cluster: { rotate: { ca: "2" } } }));
    expect(await stack.problems()).to.deep.equal([]);
  });
});
