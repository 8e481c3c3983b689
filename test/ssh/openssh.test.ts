import { spawn } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import type { Ssh } from "../../provider/config/schema/ssh";
import { UnreachableError } from "../../provider/errors";
import { runJob } from "../../provider/runtime/jobs";
import { Remote } from "../../provider/runtime/remote";
import { sh } from "../../provider/scripts/script";
import { CertificateAuthority, RELAY } from "../support/certificate-authority";
import { attempt, bash, exec } from "../lab/exec";
import { h1, h2 } from "../lab/host";
import { bootHosts, privateKey, startLab, stopLab } from "../lab/lab";
import { KEY_FILE } from "../lab/settings";
import { eventually } from "../lab/wait";
import { closeConnections, failure, job, remote } from "../support/remote";
import { newRun, taskIn } from "../support/run";

const whoami = (ssh: Ssh, address = h1.address) =>
  remote(ssh, [], "1s", { address }).run("test", sh`printf %s@%s "\${SUDO_USER:-root}" $(uname -n)`);
const messageOf = async (ssh: Ssh, address?: string) => (await failure(whoami(ssh, address))).message;

describe("SSH as OpenSSH's users have it", function () {
  this.timeout(15 * 60_000).slow(10_000);
  let authority: CertificateAuthority;
  before(async () => {
    await startLab();
    authority = await new CertificateAuthority().trustedBy(await bootHosts(2), "PerSourcePenalties no");
  });
  afterEach(closeConnections);
  after(stopLab);

  function configured(text: string, name = "config"): Ssh {
    writeFileSync(join(authority.dir, name), text);
    return { configFile: join(authority.dir, name), user: undefined, privateKey: undefined, agent: false };
  }

  for (const type of ["ed25519", "ecdsa", "rsa"])
    it(`logs in with a certificate for an ${type} key, given or from the agent`, async () => {
      const { file, privateKey, certificate } = await authority.issue(type);
      expect(await whoami({ privateKey, certificate: `\uFEFF${certificate}\r\n` })).to.equal("ops@h1");
      expect(await messageOf({ privateKey })).to.include("accepted none of the keys");
      const agent = `${file}.sock`;
      const child = spawn("ssh-agent", ["-D", "-a", agent]);
      try {
        await eventually("the agent", () => existsSync(agent));
        await bash('SSH_AUTH_SOCK=$1 ssh-add -k "$2"', agent, file);
        expect(await whoami({ privateKey: undefined, agent, certificate })).to.equal("ops@h1");
        await bash('SSH_AUTH_SOCK=$1 ssh-add "$2"', agent, file);
        expect(await whoami({ privateKey: undefined, agent })).to.equal("ops@h1");
      } finally {
        child.kill();
      }
    });

  it("says what is wrong with a certificate", async () => {
    const [old, good] = [await authority.issue("ed25519", "-2h:-1h"), await authority.issue()];
    expect(await messageOf(old)).to.include("the certificate expired at");
    expect(await messageOf({ ...good, user: "root" })).to.include("the certificate is for ops");
    expect(await messageOf({ certificate: good.certificate })).to.include("certifies another key");
    expect(await messageOf({ certificate: "~/.ssh/id-cert.pub" })).to.include("is not the text of a file");
  });

  it("goes through a proxy command, and shows its complaint", async () => {
    expect(await whoami({ proxyCommand: RELAY })).to.equal("ops@h1");
    const through = (proxyCommand: string) => remote({ proxyCommand }, [], "1s").probe();
    expect((await through("echo token expired for %r >&2; exit 1"))?.message).to.include("token expired for ops");
    const absent = await through("no-such-program %h");
    expect(absent?.message).to.include("not found");
    expect(absent).not.to.be.instanceOf(UnreachableError);
    expect((await through("date +%s"))?.message).to.include("Write %%");
  });

  it("follows Host patterns, Include, IdentityFile and ProxyJump, where the program is silent", async () => {
    const { file } = await authority.issue();
    const { configFile } = configured(`Host gate\n HostName ${h1.address}\n IdentityFile ${KEY_FILE}`, "included");
    const ssh = configured(
      `Include ${String(configFile)}\r\nHost node-*\r\n HostName ${h2.address}\n User ops\n IdentityFile ${file}\n IdentityFile ${KEY_FILE}\n ProxyJump gate`,
    );
    expect(await whoami(ssh, "node-1")).to.equal("ops@h2");
    expect(await h2.run("journalctl -u ssh -o cat | grep Accepted | tail -n 1"))
      .to.include(`from ${h1.address} `)
      .and.include("CERT");
    expect(await whoami(ssh, "gate")).to.equal("root@h1");
    expect(await whoami({ ...ssh, user: "root" }, "node-1")).to.equal("root@h2");
    expect(await messageOf(configured("Prot 22"))).to.match(/config: line 1: Bad configuration option/);
  });

  it("holds a first contact to known_hosts", async () => {
    const file = join(authority.dir, "known hosts");
    const withKnown = async (line: string, more = "") => {
      await closeConnections();
      writeFileSync(file, `${line}\n`);
      await bash('ssh-keygen -H -f "$1"; rm -f "$1.old"', file);
      return configured(`IdentityFile ${KEY_FILE}\nUserKnownHostsFile "${file}"\n${more}`);
    };
    expect(await whoami(await withKnown(`${h1.address} ${h1.hostKey}`))).to.equal("root@h1");
    expect(await messageOf(await withKnown(`${h1.address} ${h2.hostKey}`))).to.include("known_hosts has another key");
    expect(await messageOf(await withKnown(`@revoked * ${h1.hostKey}`))).to.include("revoked");
    expect(await whoami(await withKnown(""))).to.equal("root@h1");
    expect(await messageOf(await withKnown("", "StrictHostKeyChecking yes"))).to.include("has no plain key");
  });

  it("fills in ProxyJump's tokens, and asks a KnownHostsCommand", async () => {
    const jump = configured(
      `Host node\n HostName ${h2.address}\n User ops\n ProxyJump %r@${h1.address}\nHost *\n IdentityFile ${KEY_FILE}`,
    );
    expect(await whoami(jump, "node")).to.equal("ops@h2");
    const asking = (key: string) =>
      configured(`IdentityFile ${KEY_FILE}\nStrictHostKeyChecking yes\nKnownHostsCommand /bin/echo %H ${key}`);
    expect(await whoami(asking(h1.hostKey))).to.equal("root@h1");
    await closeConnections();
    expect(await messageOf(asking(h2.hostKey))).to.include("has another key");
  });

  it("refuses just the keys that ssh refuses for RevokedHostKeys", async () => {
    const file = (name: string) => join(authority.dir, name);
    writeFileSync(file("list"), `# note\n${h1.hostKey}\n`);
    await bash('ssh-keygen -qk -f "$1" "$2"', file("krl"), file("list"));
    for (const name of ["list", "krl", "absent"])
      for (const { address } of [h1, h2]) {
        await closeConnections();
        const ssh = configured(
          `User root\nIdentityFile ${KEY_FILE}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nRevokedHostKeys ${file(name)}`,
        );
        const isTrusted = (await attempt(["ssh", "-F", String(ssh.configFile), address, "true"])).code === 0;
        expect(isTrusted).to.equal(name !== "absent" && address === h2.address);
        expect(await whoami(ssh, address).catch((error: Error) => error.message)).to.match(
          isTrusted ? /^root@/ : /cannot trust the host key/,
        );
      }
  });

  it("reads the system's file after the user's, which may be absent", async () => {
    writeFileSync(join(authority.dir, "system"), `Host node\n HostName ${h2.address}\n User ops`);
    // The system's file is replaced only for this process.
    const script = 'mount --bind "$1/system" /etc/ssh/ssh_config; HOME=$1 "$2" --require tsx/cjs -e "$3"';
    const print = `require("./provider/ssh/config-file").optionsFor(true, "node", {}).then((all) => console.log(all.get("user") + "@" + all.get("hostname")))`;
    expect(await exec(["unshare", "-m", "sh", "-ec", script, "sh", authority.dir, process.execPath, print])).to.equal(
      `ops@${h2.address}\n`,
    );
  });

  it("gives advice that fits an expired password, a user with no shell, and a server with no algorithm of ours", async () => {
    await h1.run("echo ops:sesame | chpasswd; chage -d 0 ops");
    expect(await messageOf({})).to.include("passwd ops");
    await closeConnections();
    await h1.configureSshd("KbdInteractiveAuthentication yes\nPasswordAuthentication no\nPerSourcePenalties no");
    expect(await messageOf({ privateKey: undefined, password: "sesame" })).to.include("passwd ops");
    await closeConnections();
    await h1.run('chage -d "$(date +%F)" ops; usermod -s /usr/sbin/nologin ops');
    expect(await messageOf({})).to.include("Give ops a login shell");
    await closeConnections();
    await h1.run("usermod -s /bin/bash ops");
    await h1.configureSshd("KexAlgorithms sntrup761x25519-sha512");
    const error = await remote({}, [], "1s").probe();
    expect(error?.message).to.include("KexAlgorithms");
    expect(error).not.to.be.instanceOf(UnreachableError);
    await h1.configureSshd();
  });

  it("takes a second connection where sshd allows one session", async () => {
    await h2.configureSshd("MaxSessions 1");
    const locked = remote({}, [], "30s", { address: h2.address });
    await locked.exclusively(async () => {
      await Promise.all(Array.from({ length: 10 }, () => locked.run("test", sh`true`)));
      await runJob(locked, job(sh`echo ran >/root/runs`));
    });
    expect(await h2.run("cat /root/runs")).to.equal("ran");
    await closeConnections();
    await h2.configureSshd("MaxSessions 0");
    expect(await messageOf({}, h2.address)).to.include("MaxSessions");
  });

  it("waits for a handshake of over 30 s, once the timeouts are raised", async () => {
    const run = newRun();
    const ssh = { privateKey: privateKey(), proxyCommand: `sleep 32; ${RELAY}` };
    const slow = new Remote({ ...taskIn(run), slowness: 2 }, "h1", { address: h1.address, ssh });
    expect(await slow.probe()).to.equal(undefined);
    await run.transport.close();
  });
});
