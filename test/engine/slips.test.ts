import { expect } from "chai";
import { fixtureSpec, fixtureState, importState } from "../fixtures/fixture";
import { h1, h2, h3 } from "../lab/host";
import { program, type Spec } from "../support/program";
import { Stack } from "../support/stack";

describe("the preview of a slip on a running cluster", function () {
  this.timeout(10 * 60_000).slow(0);
  let stack: Stack;
  const edited = (change: Partial<Spec>) => stack.write(program({ ...fixtureSpec(), ...change }));
  before(async () => importState((stack = await Stack.create()), fixtureState()));
  after(() => stack?.remove());

  const refusals: [string, Partial<Spec>, string][] = [
    [
      "a new nodeName",
      { workers: { w: { host: h2, nodeName: "other" } } },
      "nodeName cannot change, since it joined as h2",
    ],
    ["a new nodeIp", { controlPlanes: { cp: { host: h1, nodeIp: "192.0.2.9" } } }, "nodeIp cannot change"],
  ];
  for (const [name, change, message] of refusals)
    it(`refuses ${name}`, async () => void expect(await edited(change).failure("preview")).to.include(message));

  it("warns of a rename with a move", async () => {
    const { output } = await edited({ name: "other", controlPlanes: { cp: h3 } }).run("preview");
    expect(output).to.include("renames its cluster and changes its host");
  });

  it("warns of a CniConfig that is deleted, and takes the name and address that a node has", async () => {
    const workers = { w: { host: h2, nodeName: "h2", nodeIp: h2.address } };
    expect((await edited({ cni: false, workers }).run("preview")).output).to.include("takes the pod network away");
  });
});
