import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { onceMore } from "../../provider/runtime/concurrency";
import { newRun } from "../support/run";

describe("work that a run shares", () => {
  const run = newRun();

  it("is done once more for all who ask while it is under way, and so sees what they did", async () => {
    let removed = 0;
    const seen: number[] = [];
    const sync = async () => {
      seen.push(removed);
      await setImmediate();
      await setImmediate();
    };
    const remove = () => {
      removed++;
      return onceMore(run, "routes", sync);
    };
    const first = remove();
    await setImmediate();
    await Promise.all([first, ...Array.from({ length: 499 }, remove)]);
    expect(seen).to.deep.equal([1, 500]);
  });

  it("is tried afresh after a failure", async () => {
    const failure = await onceMore(run, "routes", () => Promise.reject(new Error("down"))).catch(String);
    expect([failure, await onceMore(run, "routes", () => Promise.resolve("done"))]).to.deep.equal([
      "Error: down",
      "done",
    ]);
  });
});
