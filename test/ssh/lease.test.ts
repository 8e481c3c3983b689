import { expect } from "chai";
import type { Machine } from "../../provider/config/machine";
import { remoteOf } from "../../provider/runtime/access";
import { takeLease } from "../../provider/runtime/lease";
import { sh } from "../../provider/scripts/script";
import { LEASE_FILE, RECORD_DIR, RECORD_FILE } from "../../provider/stored/paths";
import { h1, h2, type LabHost } from "../lab/host";
import { bootHosts, privateKey, startLab, stopLab } from "../lab/lab";
import { eventually } from "../lab/wait";
import { failure } from "../support/remote";
import { newRun, taskIn } from "../support/run";

const TOKEN = "a-machine";
const machine = (host: LabHost) => ({ name: host.name, address: host.address, identity: { token: TOKEN } }) as Machine;

/** A run with connections of its own. */
function startRun() {
  const cancellation = new AbortController();
  const run = newRun({ signal: cancellation.signal });
  const reports: string[] = [];
  const access = { task: taskIn(run, reports), ssh: { user: "ops", privateKey: privateKey() } };
  const write = (host: LabHost, text: string) => {
    const remote = remoteOf(access, machine(host));
    return remote.exclusively(() => remote.run("write", sh`echo ${text} >/root/written`));
  };
  const end = () => (cancellation.abort(), run.transport.close());
  return { take: () => takeLease(access, [machine(h1)]), write, end, reports };
}

describe("the lease, on real hosts", function () {
  this.timeout(15 * 60_000).slow(10_000);
  let first: ReturnType<typeof startRun>;
  let second: typeof first;
  before(async () => {
    await startLab();
    for (const host of await bootHosts(2)) await host.run(`mkdir ${RECORD_DIR}; echo ${TOKEN} >${RECORD_FILE}`);
  });
  beforeEach(() => ([first, second] = [startRun(), startRun()]));
  afterEach(() => Promise.all([first.end(), second.end()]));
  after(stopLab);

  it("has a second run wait, and passes to it as soon as the first has ended", async () => {
    await first.take();
    const taken = second.take();
    await eventually("the second run to wait", () => second.reports.join().includes("waiting for another run"));
    await first.write(h1, "first");
    await first.end();
    await taken;
    await second.write(h1, "second");
    expect(await h1.run("cat /root/written")).to.equal("second");
  });

  it("lets a run that it has been taken from write nothing, on a control plane or on a worker", async () => {
    await first.take();
    // As after a reboot, or a silence of the holder.
    await h1.run("rm /run/pulumi-kubeadm.lease");
    await second.take();
    for (const host of [h2, h1]) {
      await second.write(host, "second");
      expect((await failure(first.write(host, "first"))).message).to.include("this run has lost its turn");
      expect(await host.run("cat /root/written")).to.equal("second");
    }
  });

  it("goes above the number that a run whose clock was ahead has left on a worker", async () => {
    await h2.run(`echo 9999999999999 another-run ${TOKEN} >${LEASE_FILE}`);
    await first.take();
    await first.write(h2, "later");
    expect(await h2.run("cat /root/written")).to.equal("later");
  });

  it("is not held up by a file that a power cut has damaged", async () => {
    await h1.run(`printf 'x y ${TOKEN}' >${LEASE_FILE}`);
    await first.take();
    await first.write(h1, "after");
    expect(await h1.run("cat /root/written")).to.equal("after");
  });
});
