import { expect } from "chai";
import { parseResponse } from "../../provider/clients/api-request";
import { HostError, TransientError } from "../../provider/errors";
import { onEach } from "../../provider/runtime/concurrency";
import { backoffMs, retrying } from "../../provider/runtime/waiting";
import { newRun, taskIn } from "../support/run";

const explanation = { problem: "busy", next: "Wait." };

async function tries(limitMs: number, ...errors: Error[]) {
  let count = 0;
  const action = () => (errors[count++] ? Promise.reject(errors[count - 1]!) : Promise.resolve("done"));
  const outcome: unknown = await retrying(taskIn(newRun()), limitMs, action).catch((error: unknown) => error);
  return { count, outcome };
}

describe("retrying", () => {
  it("goes on after a transient error", async () => {
    expect(await tries(5000, new TransientError("a", explanation))).to.deep.equal({ count: 2, outcome: "done" });
  });

  it("stops at once at a terminal one", async () => {
    expect((await tries(5000, new HostError("a", explanation))).count).to.equal(1);
  });

  it("gives up, for good, when the delay that an error asks for is past the deadline", async () => {
    const { count, outcome } = await tries(5000, new TransientError("a", explanation, 60_000));
    expect(count).to.equal(1);
    expect(outcome).to.be.instanceOf(HostError).and.not.instanceOf(TransientError);
  });

  it("backs off up to a limit, and honours Retry-After", () => {
    const { retryAfterMs } = parseResponse("HTTP/2 429 \r\nretry-after: 76\r\n\r\nslow down");
    expect([backoffMs(0), backoffMs(2), backoffMs(30), backoffMs(0, retryAfterMs)]).to.deep.equal([
      200, 800, 3000, 76_000,
    ]);
  });
});

describe("work on several hosts", () => {
  const outcome = (...errors: Error[]) =>
    onEach(errors, (error) => Promise.reject(error)).catch((error: Error) => error);
  const [a, b] = [new HostError("a", explanation), new HostError("b", explanation)];

  it("names every host that failed, in an error that refresh can pass over", async () => {
    expect(await outcome(a, b))
      .to.be.instanceOf(HostError)
      .and.include({ message: `${a.message}\n${b.message}` });
  });

  it("hides no bug behind a host's failure", async () => {
    const bug = new TypeError("bug");
    expect(await outcome(a, bug)).to.equal(bug);
  });
});
