import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { utils } from "ssh2";
import { HostKeyError, UnreachableError } from "../../provider/errors";
import { runJob } from "../../provider/runtime/jobs";
import { gather, holds } from "../../provider/runtime/reads";
import { hasFile, writeFile } from "../../provider/scripts/files";
import { sh } from "../../provider/scripts/script";
import { fingerprint } from "../../provider/ssh/host-key";
import { exec } from "../lab/exec";
import { h1 } from "../lab/host";
import { bootHosts, startLab, stopLab } from "../lab/lab";
import { KEY_FILE, RUN_DIR } from "../lab/settings";
import { eventually } from "../lab/wait";
import { closeConnections, failure, job, remote } from "../support/remote";
import { sshLogins } from "../support/scenario";

const waitFor = (file: string) => sh`until [ -e ${file} ]; do sleep 0.1; done`;

describe("SSH, against a real sshd", function () {
  this.timeout(15 * 60_000).slow(10_000);
  before(async () => {
    await startLab();
    await bootHosts(1);
  });
  afterEach(closeConnections);
  after(stopLab);

  it("runs as root, directly or through sudo", async () => {
    for (const user of ["root", "ops"]) expect(await remote({ user }).run("test", sh`id -u`)).to.equal("0\n");
  });

  it("uses one connection for many commands at once", async () => {
    const before = await sshLogins(h1);
    const answers = await Promise.all(
      Array.from({ length: 30 }, (_, index) => remote().run("test", sh`printf ${index}`)),
    );
    expect(answers.map(Number)).to.deep.equal([...answers.keys()]);
    expect(await sshLogins(h1)).to.equal(before + 1);
  });

  for (const shell of ["bash", "dash"])
    it(`keeps one script's output, status and state from the next, in ${shell}`, async () => {
      await h1.run(`ln -sf ${shell} /bin/sh`);
      const one = remote();
      expect(await one.attempt(sh`kept=1; printf 'out\n\n'; printf err >&2; false; echo never`)).to.deep.equal({
        code: 1,
        stdout: "out\n\n",
        stderr: "err",
      });
      expect(
        await gather(one, { a: sh`echo \${kept:-unset}`, b: sh`printf half; false; echo never`, c: sh`cat; printf c` }),
      ).to.deep.equal({ a: "unset\n", b: "half", c: "c" });
      expect(await Promise.all([sh`true && false`, sh`! false`].map((test) => holds(one, test)))).to.deep.equal([
        false,
        true,
      ]);
      for (let round = 0; round < 30; round++)
        expect(await one.exclusively(() => one.run("test", sh`printf ${round}`))).to.equal(String(round));
    });

  it("logs in through an agent", async () => {
    const socket = join(RUN_DIR, "agent.sock");
    const agent = spawn("ssh-agent", ["-D", "-a", socket]);
    try {
      await eventually("the agent", () => existsSync(socket));
      await exec(["ssh-add", KEY_FILE], { env: { ...process.env, SSH_AUTH_SOCK: socket } });
      expect(await remote({ privateKey: undefined, agent: socket }).run("test", sh`echo in`)).to.equal("in\n");
    } finally {
      agent.kill();
    }
  });

  it("fails without retrying on a wrong key, and on a user who may not sudo", async () => {
    const reports: string[] = [];
    const wrong = remote({ privateKey: utils.generateKeyPairSync("ed25519").private }, reports);
    expect((await failure(wrong.connect())).message).to.match(/^h1 \(.*cannot log in as ops[^]*authorized_keys/);
    await h1.run("useradd -m guest; cp -r /root/.ssh /home/guest; chmod -R a+rX /home/guest/.ssh");
    expect((await failure(remote({ user: "guest" }, reports).run("test", sh`true`))).message).to.include("NOPASSWD");
    expect(reports).to.deep.equal([]);
  });

  it("learns the host key, accepts it or its fingerprint, and refuses any other", async () => {
    expect(await remote().connect()).to.include({ hostKey: h1.hostKey });
    for (const hostKey of [h1.hostKey, fingerprint(h1.hostKey)]) await remote({ hostKey }).connect();
    const other = utils.generateKeyPairSync("ed25519").public.trim();
    expect(await failure(remote({ hostKey: other }).connect())).to.be.instanceOf(HostKeyError);
  });

  it("waits for a machine that is still booting, but not for ever", async () => {
    await h1.kill();
    expect(await failure(remote({}, [], "1s").connect())).to.be.instanceOf(UnreachableError);
    const reports: string[] = [];
    const connecting = remote({}, reports).connect();
    await eventually("a report", () => reports.some((text) => text.includes("waiting for SSH")));
    await h1.boot();
    expect(await connecting).to.include({ hostKey: h1.hostKey });
  });

  it("writes a file whole and by rename, whatever it holds", async () => {
    const file = { path: "/root/a dir/it's", content: `$(reboot) '\\n%s\n${"é".repeat(500_000)}`, mode: "600" };
    const inode = () => remote().run("test", sh`${writeFile(file)}; stat -c %i ${file.path}`);
    expect(await inode()).not.to.equal(await inode());
    expect(await remote().run("test", sh`cat ${file.path}`)).to.equal(file.content);
    expect([await remote().test(hasFile(file)), await remote().test(hasFile({ ...file, mode: "644" }))]).to.deep.equal([
      true,
      false,
    ]);
  });

  it("keeps a script's secrets off command lines and out of the journal", async () => {
    await runJob(remote(), job(sh`secret=${"s3cret-value"}; ps -eww -o args >/root/processes`));
    expect(
      await h1.run(
        "cat /root/processes; journalctl --no-pager; grep -r s3cret /run/pulumi-kubeadm /var/log/pulumi-kubeadm || true",
      ),
    ).not.to.include("s3cret-value");
  });

  it("re-attaches to a job after a lost connection, and runs it once", async () => {
    const running = runJob(remote(), job(sh`echo ran >>/root/runs; ${waitFor("/root/go")}`));
    await eventually("the job to start", () => h1.succeeds("test -e /root/runs"));
    await h1.dropSshSessions();
    await h1.run("touch /root/go");
    await running;
    expect(await h1.run("cat /root/runs")).to.equal("ran");
  });

  it("reports the end of a failed job's log, and can retry it", async () => {
    const flaky = job(sh`[ -e /root/fixed ] || { seq 100; echo the cause; exit 1; }`);
    const { message } = await failure(runJob(remote(), flaky));
    expect(message).to.match(/cannot do the job:\n90\n[^]*the cause\nThe whole log is in/);
    await h1.run("touch /root/fixed");
    await runJob(remote(), flaky);
  });

  it("lets a job end before another resource of the run starts one of its name", async () => {
    const first = runJob(remote(), job(sh`echo first >/root/turns; ${waitFor("/root/next")}; echo done >>/root/turns`));
    await eventually("the job to start", () => h1.succeeds("test -e /root/turns"));
    const second = runJob(remote(), job(sh`echo second >>/root/turns`));
    // The connection is shared, so this gives the second job the time to start.
    await remote().run("test", sh`true`);
    await remote().run("test", sh`touch /root/next`);
    await Promise.all([first, second]);
    expect(await h1.run("cat /root/turns")).to.equal("first\ndone\nsecond");
  });

  it("fails a job that someone has stopped, and one that a reboot has taken", async () => {
    const endless = async (end: () => Promise<unknown>) => {
      const outcome = failure(runJob(remote(), job(sh`: >/run/started; sleep 600`)));
      await eventually("the job to start", () => h1.succeeds("rm /run/started"));
      await end();
      return (await outcome).message;
    };
    expect(
      await endless(() =>
        h1.run("systemctl kill -s STOP pulumi-kubeadm-job-test; systemctl stop pulumi-kubeadm-job-test"),
      ),
    ).to.match(/was stopped|ended with code/);
    expect(await endless(() => h1.reboot())).to.include("rebooted meanwhile");
  });

  it("keeps a second run out until the first lets go", async () => {
    const reports: string[] = [];
    const [first, second] = [remote(), remote({ user: "root" }, reports)];
    let waiting: Promise<string>;
    await first.exclusively(async () => {
      await first.run("test", sh`echo first >/root/order`);
      waiting = second.exclusively(() => second.run("test", sh`cat /root/order`));
      await eventually("the second to wait", () => reports.some((text) => text.includes("another run")));
      await first.run("test", sh`echo done >>/root/order`);
    });
    expect(await waiting!).to.equal("first\ndone\n");
  });
});
