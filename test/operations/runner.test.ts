import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { HostError } from "../../provider/errors";
import { operation } from "../../provider/runtime/operation";
import { LAST_PROBE_MS, pollUntil, readUntil } from "../../provider/runtime/waiting";
import { FakeClock } from "../fake/clock";
import { newRun, taskIn } from "../support/run";

const messageOf = (promise: Promise<unknown>) =>
  promise.then(
    () => "no error",
    (error: Error) => error.message,
  );

describe("an operation across nodes", () => {
  /** As in a rotation: every node must trust the new key before any uses it. The log is all that the nodes remember. */
  function rotate(log: string[], broken?: string, run = newRun()) {
    const phase = (verb: string) => ({
      nodes: () => ["a", "b", "c"],
      isDone: (node: string) => log.includes(`${verb} ${node}`),
      async run(node: string) {
        if (`${verb} ${node}` === broken) throw new HostError(node, { problem: "is down", next: "Wait." });
        await setImmediate();
        log.push(`${verb} ${node}`);
      },
    });
    return operation<object>().everywhere("trust", phase("trust")).rolling("use", phase("use")).run(taskIn(run), {});
  }

  it("finishes a phase on the other nodes when one fails, and begins no later phase", async () => {
    const log: string[] = [];
    expect(await messageOf(rotate(log, "trust a"))).to.include("a: is down");
    expect(log).to.deep.equal(["trust b", "trust c"]);
  });

  it("stops a rolling phase at the first failure, and a later run does only what is left", async () => {
    const log: string[] = [];
    await messageOf(rotate(log, "use b"));
    expect(log).to.deep.equal(["trust a", "trust b", "trust c", "use a"]);
    await rotate(log);
    expect(log.slice(4)).to.deep.equal(["use b", "use c"]);
  });

  it("begins no phase once the run is cancelled", async () => {
    const [log, cancellation] = [[] as string[], new AbortController()];
    const running = rotate(log, undefined, newRun({ signal: cancellation.signal }));
    await setImmediate();
    cancellation.abort();
    expect(await messageOf(running)).to.include('cancelled before the phase "use"');
    expect(log).to.deep.equal(["trust a", "trust b", "trust c"]);
  });
});

describe("a wait", () => {
  it("keeps its deadline while a probe hangs, and tells that probe to stop", async () => {
    const time = { now: 0 };
    const run = newRun({ clock: new FakeClock(time) });
    const signals: AbortSignal[] = [];
    const probe = () => (signals.push(run.signal) === 1 ? Promise.resolve("not ready") : new Promise<never>(() => {}));
    expect(await pollUntil(taskIn(run), 60_000, probe)).to.equal("not ready");
    expect([time.now, signals[1]!.aborted, run.signal.aborted]).to.deep.equal([60_000 + LAST_PROBE_MS, true, false]);
  });

  it("for a reading to decide from fails with a read that fails late, and gives no older reading", async () => {
    const run = newRun({ clock: new FakeClock({ now: 0 }) });
    const read = async () => {
      if (run.now() === 0) return "attached";
      await run.sleep(180_000);
      throw new Error("the API is down");
    };
    expect(await messageOf(readUntil(taskIn(run), 60_000, read, () => false))).to.equal("the API is down");
  });

  it("ends as soon as the run is cancelled", async () => {
    const [time, cancellation] = [{ now: 0 }, new AbortController()];
    const run = newRun({ clock: new FakeClock(time), signal: cancellation.signal });
    const probe = () => {
      if (time.now >= 2000) cancellation.abort(new Error("cancelled"));
      return Promise.resolve("not ready");
    };
    expect([await messageOf(pollUntil(taskIn(run), 60_000, probe)), time.now]).to.deep.equal(["cancelled", 2000]);
  });
});
