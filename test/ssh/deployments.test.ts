import { spawn } from "node:child_process";
import { generateKeyPairSync, type KeyObject } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { utils } from "ssh2";
import type { Ssh } from "../../provider/config/schema/ssh";
import { HostKeyError, UnreachableError } from "../../provider/errors";
import { runJob } from "../../provider/runtime/jobs";
import { sh } from "../../provider/scripts/script";
import { fingerprint } from "../../provider/ssh/host-key";
import { readPrivateKey } from "../../provider/ssh/private-key";
import { bash, exec } from "../lab/exec";
import { h1, h2, h3, LabHost } from "../lab/host";
import { bootHosts, privateKey, startLab, stopLab } from "../lab/lab";
import { ipv6Of, KEY_FILE, NETWORK, RUN_DIR } from "../lab/settings";
import { eventually } from "../lab/wait";
import { closeConnections, failure, job, remote } from "../support/remote";
import { sshLogins } from "../support/scenario";

const PASSWORD = `-it's "$(touch /pwned)" %h \\n é`;
const whoami = (ssh: Ssh, target = {}) =>
  remote(ssh, [], "30s", target).run("test", sh`printf %s@%s $(id -u) $(uname -n)`);
const messageOf = async (ssh: Ssh) => (await failure(whoami(ssh))).message;
const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => make(index));

describe("SSH as it is deployed", function () {
  this.timeout(15 * 60_000).slow(10_000);
  before(async () => {
    await startLab();
    await bootHosts(3);
    await h1.write("/root/password", `admin:${PASSWORD}\n`);
    await h1.run(`useradd -m -s /bin/sh admin; chpasswd </root/password; rm /root/password
      echo 'admin ALL=(ALL) ALL' >/etc/sudoers.d/admin`);
  });
  beforeEach(() => h1.configureSshd());
  afterEach(closeConnections);
  after(stopLab);
  const admin = { user: "admin", privateKey: undefined, password: PASSWORD, sudoPassword: `${PASSWORD}\n` };

  it("takes a key in any form, however it was saved", async () => {
    const passphrase = "open sesame";
    const pem = (key: KeyObject, type: "pkcs1" | "pkcs8" | "sec1", more = {}) =>
      key.export({ format: "pem", type, ...more }).toString();
    const locked = { cipher: "aes-128-cbc", passphrase };
    const [rsa, ec, ed] = [
      generateKeyPairSync("rsa", { modulusLength: 2048 }),
      generateKeyPairSync("ec", { namedCurve: "P-256" }),
      generateKeyPairSync("ed25519"),
    ].map((pair) => pair.privateKey) as [KeyObject, KeyObject, KeyObject];
    const file = join(RUN_DIR, "locked");
    await exec(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", file]);
    const keys = [
      ...[pem(rsa, "pkcs1"), pem(rsa, "pkcs1", locked), pem(ec, "sec1"), readFileSync(file, "utf8"), privateKey()],
      ...[rsa, ec, ed].flatMap((key) => [pem(key, "pkcs8"), pem(key, "pkcs8", locked)]),
    ];
    for (const key of keys) {
      const parsed = readPrivateKey(key, passphrase);
      await h1.run(`echo ${parsed.type} ${parsed.getPublicSSH().toString("base64")} >>/home/ops/.ssh/authorized_keys`);
      for (const saved of [key.trimEnd(), `\uFEFF${key.replaceAll("\n", "\r\n")}`])
        await remote({ privateKey: saved, passphrase }).connect();
    }
    for (const lineBreak of [" ", "\\n", "\n    "])
      expect(await whoami({ privateKey: privateKey().replaceAll("\n", lineBreak) })).to.equal("0@h1");
    for (const key of [keys[3], keys.at(-1)])
      expect(await messageOf({ privateKey: key, passphrase: "wrong" })).to.include("ssh.passphrase if it is encrypted");
  });

  it("logs in with a password, asked for in either way, and answers sudo", async () => {
    expect(await Promise.all(times(10, () => whoami(admin)))).to.deep.equal(times(10, () => "0@h1"));
    await runJob(remote(admin), job(sh`ps -eww -o args >/root/processes`));
    await closeConnections();
    await h1.configureSshd("PasswordAuthentication no", "KbdInteractiveAuthentication yes");
    expect(await whoami(admin)).to.equal("0@h1");
    expect(await messageOf({ ...admin, password: "wrong" })).to.include("did not accept the password");
    expect(await h1.run("cat /root/processes; journalctl --no-pager")).not.to.include("pwned");
  });

  it("does not send a password that sudo has not asked for, and tries a wrong one once", async () => {
    expect(await whoami({ sudoPassword: "touch /pwned" })).to.equal("0@h1");
    expect(await h1.succeeds("test -e /pwned")).to.equal(false);
    expect(await messageOf({ ...admin, sudoPassword: undefined })).to.include("Check ssh.sudoPassword");
    for (const message of await Promise.all(times(5, () => messageOf({ ...admin, sudoPassword: "wrong" }))))
      expect(message).to.include("Check ssh.sudoPassword");
    expect(await h1.run("journalctl -t sudo | grep -c 'authentication failure'")).to.equal("1");
  });

  it("reads a credential from the environment at each login", async () => {
    const ssh = { privateKey: { env: "ROTATED_KEY" } };
    expect(await messageOf(ssh)).to.include("ROTATED_KEY is empty");
    process.env.ROTATED_KEY = "~/.ssh/id_ed25519";
    expect(await messageOf(ssh)).to.include("it is a path");
    process.env.ROTATED_KEY = privateKey();
    expect(await whoami(ssh).finally(() => delete process.env.ROTATED_KEY)).to.equal("0@h1");
  });

  it("tries a given key before an agent's six wrong ones, and else explains the limit", async () => {
    const socket = join(RUN_DIR, "agent.sock");
    const agent = spawn("ssh-agent", ["-D", "-a", socket]);
    try {
      await eventually("the agent", () => existsSync(socket));
      await bash(
        `export SSH_AUTH_SOCK=$1; for n in 1 2 3 4 5 6; do ssh-keygen -q -t ed25519 -N '' -f "$1.$n"; ssh-add "$1.$n"; done; ssh-add "$2"`,
        ...[socket, KEY_FILE],
      );
      expect(await whoami({ agent: socket })).to.equal("0@h1");
      expect(await messageOf({ agent: socket, privateKey: undefined })).to.match(/MaxAuthTries[^]*ssh\.privateKey/);
    } finally {
      agent.kill();
    }
  });

  it("does not run into sshd's penalties with a wrong key", async () => {
    const wrong = { privateKey: utils.generateKeyPairSync("ecdsa", { bits: 256 }).private };
    for (let tries = 0; tries < 10; tries++) expect(await messageOf(wrong)).to.include("accepted none of the keys");
  });

  it("names requiretty", async () => {
    await h1.run("echo 'Defaults requiretty' >/etc/sudoers.d/tty");
    const messages = [await messageOf({}), await messageOf(admin)];
    await h1.run("rm /etc/sudoers.d/tty");
    for (const message of messages) expect(message).to.include("!requiretty");
  });

  it("works over IPv6 and on another port, past a login that prints", async () => {
    await h1.configureSshd("Port 2222");
    await h1.run("sed -i '1i echo welcome; echo beware >&2' /home/ops/.bashrc");
    for (const sudoPassword of [undefined, "unused"])
      expect(await whoami({ port: 2222, sudoPassword }, { address: ipv6Of(h1.address) })).to.equal("0@h1");
  });

  it("finishes a job although sshd drops silent sessions, or allows only two", async () => {
    await h1.configureSshd("ChannelTimeout *=3s", "UnusedConnectionTimeout 1s");
    await runJob(remote(), job(sh`echo ran >>/root/runs; sleep 8`));
    const attempts = remote().attemptOnce(sh`sleep 8`);
    expect((await failure(attempts)).message).to.include("no exit status");
    expect(await h1.run("cat /root/runs")).to.equal("ran");
    await closeConnections();
    await h1.configureSshd("MaxSessions 2");
    const locked = remote();
    await locked.exclusively(() => Promise.all(times(10, () => locked.run("test", sh`true`))));
  });

  it("goes through two bastions, and comes back after one has dropped it", async () => {
    const ssh = { bastion: { host: h2.address, bastion: { host: h1.address, ...admin } } };
    expect(await whoami(ssh, { address: h3.address })).to.equal("0@h3");
    expect(await h3.run("journalctl -u ssh -o cat | grep Accepted")).to.include(`from ${h2.address} `);
    await h1.dropSshSessions();
    expect(await whoami(ssh, { address: h3.address })).to.equal("0@h3");
  });

  it("pins a bastion's key, and never takes a bastion's trouble for the machine's", async () => {
    const through = (bastion: object, more = {}) =>
      remote({ bastion: { host: h1.address, ...bastion } }, [], "1s", { address: h2.address, ...more });
    const first = through({});
    const { bastionKeys } = await first.connect();
    const name = `${h1.address}:22`;
    expect(bastionKeys).to.deep.equal({ [name]: fingerprint(h1.hostKey) });
    const stale = { bastionKeys: { [name]: fingerprint(utils.generateKeyPairSync("ed25519").public) } };
    const changed = await through({}, stale).probe();
    expect(changed?.message).to.include(`set bastion.hostKey to "${h1.hostKey}"`);
    expect(changed).not.to.be.instanceOf(HostKeyError);
    expect(await through({ hostKey: h1.hostKey }, stale).probe()).to.equal(undefined);
    const silent = await through({ port: 23 }).probe();
    expect(silent?.message).to.match(/^The bastion .*:23: cannot connect/);
    expect(silent).not.to.be.instanceOf(UnreachableError);
    expect(await through({}, { address: `${NETWORK}.99` }).probe()).to.be.instanceOf(UnreachableError);
    await h1.disconnect();
    const cutOff = await through({}, { address: h3.address })
      .probe()
      .finally(() => h1.reconnect());
    expect(cutOff?.message).to.include("its bastion has stopped answering");
    expect(cutOff).not.to.be.instanceOf(UnreachableError);
    await closeConnections();
    await h1.configureSshd("AllowTcpForwarding no");
    expect((await through({}).probe())?.message).to.include("AllowTcpForwarding");
  });

  it("reaches 20 hosts over one connection to their bastion", async () => {
    const hosts = [h2, h3, ...(await Promise.all(times(18, (index) => new LabHost(index + 4).create())))];
    await Promise.all(hosts.map((host) => host.booted()));
    const before = await sshLogins(h1);
    const answers = await Promise.all(
      hosts.map(({ address }) => whoami({ bastion: { host: h1.address } }, { address })),
    );
    expect(answers).to.deep.equal(hosts.map(({ name }) => `0@${name}`));
    expect(await sshLogins(h1)).to.equal(before + 1);
  });
});
