import { expect } from "chai";
import { fixtureProgram, fixtureSpec, fixtureState, importState, RELEASES } from "../fixtures/fixture";
import { program } from "../support/program";
import { Stack } from "../support/stack";

describe("the state of an earlier release", function () {
  this.timeout(10 * 60_000).slow(0);
  let stack: Stack;
  before(async () => (stack = await Stack.create()));
  after(() => stack?.remove());

  for (const release of RELEASES)
    it(`gives an empty preview, for ${release}`, async () => {
      await importState(stack, fixtureState(release));
      expect(await stack.resources()).to.have.length.above(5);
      expect(await stack.write(fixtureProgram(release)).changes()).to.deep.equal([]);
    });

  it("is not rolled back again by the id of any restore that it has had", async () => {
    const state = fixtureState();
    const cluster = state.deployment.resources.find(({ type }) => type.endsWith(":Cluster"))!;
    Object.assign(cluster.outputs, { restores: ["first", "second"] });
    await importState(stack, state);
    const previewOf = async (id: string) => {
      const spec = fixtureSpec();
      const restore = { id, from: { hostPath: "/root/backup.tar.gz" } };
      return (await stack.write(program({ ...spec, cluster: { ...spec.cluster, restore } })).run("preview")).output;
    };
    expect(await previewOf("third")).to.include("every later change is lost");
    expect(await previewOf("first")).not.to.include("every later change is lost");
  });
});
