import { expect } from "chai";
import { fixtureProgram, fixtureState, importState } from "../fixtures/fixture";
import { Stack } from "../support/stack";

describe("the state of an earlier release", function () {
  this.timeout(10 * 60_000).slow(0);

  it("gives an empty preview", async () => {
    const stack = await Stack.create();
    try {
      await importState(stack, fixtureState());
      expect(await stack.resources()).to.have.length.above(5);
      expect(await stack.write(fixtureProgram()).changes()).to.deep.equal([]);
    } finally {
      stack.remove();
    }
  });
});
