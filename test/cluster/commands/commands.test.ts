import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, statSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect } from "chai";
import { NEWEST_TESTED } from "../../../provider/config/values/versions";
import type { Report } from "../../../sdk/cli/status";
import { kubernetesPrograms } from "../../lab/build/mirror";
import { exec } from "../../lab/exec";
import { h1, h2, h3, h4, h5 } from "../../lab/host";
import { privateKey } from "../../lab/lab";
import { KUBERNETES } from "../../lab/releases";
import { KEY_FILE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { cli, cliIn, MAIN } from "../../support/cli";
import { code } from "../../support/program";
import { scenario } from "../../support/scenario";

const SECRETS = {
  flag: "flag-9f8e7d6c5b",
  file: "file-1a2b3c4d5e",
  hook: "hook-0f1e2d3c4b",
  env: "env-5a4b3c2d1e",
  upload: "upload-7c6d5e4f3a",
  addon: "addon-3e4d5c6b7a",
};

scenario("the commands, on 3 + 1 behind a bastion", { hosts: 5 }, (lab) => {
  const members = [h1, h2, h3, h4];
  const checkNewest = (...args: string[]) => cli("check", "-i", KEY_FILE, "-F", "none", ...args);
  const check = (...args: string[]) => checkNewest("--kubernetes", "1.34.3", ...args);

  /** Such as "w: kubelet is stopped". */
  async function problems(): Promise<string[]> {
    const { code, stdout, output } = await cliIn(lab.stack, "status", "--json");
    expect(stdout, output).not.to.equal("");
    const { healthy, clusters } = JSON.parse(stdout) as { healthy: boolean; clusters: Report[] };
    const found = clusters[0]!.problems;
    expect([code, healthy]).to.deep.equal(found.length > 0 ? [1, false] : [0, true]);
    for (const { next } of found) expect(next).to.match(/\w/);
    return found.map(
      ({ where, problem, because }) =>
        `${where.replace(/ \(.*/, "")}: ${problem}${problem.startsWith("differs") ? `: ${because}` : ""}`,
    );
  }

  async function shown(): Promise<string> {
    const started = Date.now();
    const { output } = await cliIn(lab.stack, "status");
    if (process.env.LAB_VERBOSE) console.log(`${output}(${Date.now() - started} ms)`);
    return output;
  }

  const filesOn = () =>
    Promise.all(
      members.map((host) =>
        host.run("find /etc /opt /var/lib/pulumi-kubeadm -xdev -type f -printf '%p %T@\\n' | sort"),
      ),
    );

  it("check passes blank machines, and names what is wrong with others", async () => {
    const fit = await check(`ops@${h1.address}`, `ops@${h2.address}`);
    expect(fit.code, fit.output).to.equal(0);
    expect(fit.stdout).to.match(/h1 .* any node\n.*h2 .* any node/);
    expect(fit.stdout).to.include("Checked for Kubernetes 1.34.3. Kubernetes 1.34 has had no security fixes");
    expect((await checkNewest(`ops@${h1.address}`)).stdout).to.include(`Checked for Kubernetes ${NEWEST_TESTED}.`);
    await h4.run("systemd-run -q --unit squatter /usr/sbin/sshd -D -p 6443");
    expect((await check(`ops@${h4.address}`)).stdout)
      .to.include("a worker")
      .and.include("as a control plane: Port 6443 is in use");
    expect((await check("--control-plane", `ops@${h4.address}`)).code).to.equal(1);
    await h4.run("systemctl stop squatter");
    const refused = await check(`ops@${h1.address}`, `nobody@${h5.address}`);
    expect(refused.code).to.equal(1);
    expect(refused.stdout).to.include("cannot log in as nobody").and.not.include("pulumi up");
    expect(await h1.succeeds("test -e /var/lib/pulumi-kubeadm")).to.equal(false);
  });

  it("status finds a new cluster healthy, and changes nothing", async () => {
    expect(await cliIn(lab.stack, "status")).to.include({ code: 3 });
    const secret = {
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name: "s", namespace: "kube-system" },
      stringData: { a: SECRETS.addon },
    };
    await lab.up({
      cluster: {
        ssh: { bastion: { host: h5.address } },
        encryptSecrets: true,
        backup: {
          directory: "/var/backups/k",
          schedule: "yearly",
          upload: `echo ${SECRETS.upload} "$1"; test ! -e /root/fail`,
          encryptTo: false,
        },
        apiServer: {
          extraArgs: { "audit-log-maxage": "3", "external-hostname": code(`pulumi.secret("${SECRETS.flag}")`) },
          env: { LOGIN: SECRETS.env },
        },
        nodeDefaults: {
          files: { "/etc/note": { content: SECRETS.file } },
          hooks: { afterJoin: { say: { run: 'echo "$WORD"', env: { WORD: SECRETS.hook } } } },
        },
      },
      controlPlanes: { a: h1, b: h2, c: h3 },
      workers: { w: h4 },
      after: `new Addon("secret", { cluster, manifests: [${JSON.stringify(JSON.stringify(secret))}] });`,
    });
    lab.stack.env.PATH += delimiter + (await kubernetesPrograms(KUBERNETES));
    await h2.run("systemctl start pulumi-kubeadm-backup");
    const before = await filesOn();
    expect(await problems()).to.deep.equal([]);
    expect(await shown())
      .to.match(/: healthy\n/)
      .and.match(/\nw +worker +\S+ +1\.34\.3 +containerd \S+ +Ready +none/)
      .and.match(/members h1, h2, h3; leader on [abc]; .* MiB .*no alarm/)
      .and.match(/Last backup .* on b: \/var\/backups\/k\//);
    expect(await filesOn()).to.deep.equal(before);
    expect((await check(`ops@${h1.address}`)).stdout).to.include('It belongs to the cluster "lab"');
  });

  it("status names drift, a stopped kubelet and a failed backup", async () => {
    await h3.run("echo other >/etc/note");
    await h4.run("systemctl stop kubelet");
    await h1.run("touch /root/fail; ! systemctl start pulumi-kubeadm-backup");
    const found = await problems();
    expect(found.join("\n")).to.match(
      /^a: its last backup failed\nc: differs from the program: .*\/etc\/note.*\nw: kubelet is stopped$/,
    );
    expect(await shown()).to.include("`systemctl start kubelet` starts it");
  });

  it("support has logs, manifests and state, and none of the cluster's secrets", async () => {
    const { code, output } = await cliIn(lab.stack, "support", "--output", "report.tar.gz");
    expect(code, output).to.equal(0);
    const file = join(lab.stack.dir, "report.tar.gz");
    expect(statSync(file).mode & 0o777).to.equal(0o600);
    expect((await exec(["tar", "-tzf", file])).split("\n")).to.include.members(
      [
        "status.txt",
        "state.yaml",
        "api/nodes.yaml",
        "nodes/a/etcd.log",
        "nodes/b/manifests/kube-apiserver.yaml",
        "nodes/w/kubelet.log",
      ].map((name) => `pulumi-kubeadm-support/lab/${name}`),
    );
    const text = await exec(["tar", "-xzOf", file]);
    expect(text).to.include("--audit-log-maxage=3");
    const ofHosts = await Promise.all(
      members.map((host) =>
        host.run(`cd /etc/kubernetes; { cat pki/*.key pki/etcd/*.key /var/lib/kubelet/pki/*.key; sed -n '/PRIVATE/,$p' /var/lib/kubelet/pki/*current.pem
          sed -n 's/.*\\(key-data\\|secret\\): *//p' *.conf pki/pulumi-kubeadm-encryption.yaml; } 2>/dev/null || true`),
      ),
    );
    const kubeconfigKey = /client-key-data: (\S+)/.exec((await lab.stack.outputs()).kubeconfig!)![1]!;
    const keys = [...ofHosts, privateKey(), kubeconfigKey]
      .flatMap((pem) => pem.split("\n"))
      .filter((line) => line.length > 30 && !line.includes("-----"));
    expect(keys).to.have.length.above(100);
    const words = Object.values(SECRETS).flatMap((word) => [word, Buffer.from(word).toString("base64")]);
    expect([...words, ...keys].filter((secret) => text.includes(secret))).to.deep.equal([]);
    expect(text).not.to.match(/PRIVATE KEY-----|--token [a-z0-9]{6}\.|eyJhbGci/);
    expect((await cliIn(lab.stack, "support", "--output", "report.tar.gz")).code).to.equal(2);
  });

  it("support still reads a machine on which a dead mount makes df hang", async () => {
    await h4.run("printf '#!/bin/sh\\nexec sleep 600\\n' >/usr/local/bin/df; chmod +x /usr/local/bin/df");
    const { code, output } = await cliIn(lab.stack, "support", "-o", "hung.tar.gz");
    await h4.run("rm /usr/local/bin/df");
    expect(code, output).to.equal(0);
    const machine = await exec([
      "tar",
      "-xzOf",
      join(lab.stack.dir, "hung.tar.gz"),
      "pulumi-kubeadm-support/lab/nodes/w/machine.txt",
    ]);
    expect(machine).to.include(h4.address).and.not.include("Mounted on");
  });

  it("status is content once its advice is followed", async () => {
    await h1.run("rm /root/fail; systemctl start pulumi-kubeadm-backup");
    await lab.up({}, "--refresh");
    await eventually("a healthy status", async () => (await problems()).length === 0);
  });

  it("a preview names a second restart as it did the first, and a row shows the rollback", async () => {
    const withFlag = (flag: string) => lab.withCluster({ scheduler: { extraArgs: [flag] } });
    const expected = [
      'Cluster "lab" will change, in this order:',
      "1. a, b and c, one at a time: restart kube-scheduler",
      "The API stays up.",
    ];
    expect(await lab.edit(withFlag("--v=2")).summary()).to.deep.equal(expected);
    expect(await lab.up()).not.to.include("will change");
    expect(await lab.stack.summary()).to.deep.equal([]);
    expect(await lab.failedUp(withFlag("--v=nope"))).to.match(/a: restart kube-scheduler[^]*a: ROLL BACK/);
    expect(await lab.edit(withFlag("--v=3")).summary()).to.deep.equal(expected);
    lab.edit(withFlag("--v=2"));
  });

  it("tunnel runs a command, passes on its exit code, and leaves no kubeconfig", async () => {
    const listed = await cliIn(lab.stack, "tunnel", "--", "kubectl", "get", "nodes");
    expect(listed.stdout, listed.output).to.match(/h4 +Ready/);
    const logs = await cliIn(
      lab.stack,
      "tunnel",
      "--",
      "kubectl",
      "-n",
      "kube-system",
      "exec",
      "etcd-h1",
      "--",
      "etcdctl",
      "version",
    );
    expect(logs.stdout, logs.output).to.include("etcdctl version");
    const { code, stdout } = await cliIn(lab.stack, "tunnel", "--", "sh", "-c", 'printf %s "$KUBECONFIG"; exit 7');
    expect([code, stdout.endsWith("/kubeconfig"), existsSync(stdout)]).to.deep.equal([7, true, false]);
  });

  it("tunnel listens on the loopback only, and outlives its control plane; status names that machine", async () => {
    const child = spawn(process.execPath, [MAIN, "tunnel"], {
      cwd: lab.stack.dir,
      env: lab.stack.env,
      stdio: ["ignore", "pipe", "ignore"],
    });
    try {
      const file = /='(.*)'/.exec(String((await once(child.stdout, "data"))[0]))![1]!;
      const port = /server: .*:(\d+)/.exec(readFileSync(file, "utf8"))![1]!;
      expect((await exec(["ss", "-ltnH", `sport = :${port}`])).trim().split(/\s+/)[3]).to.equal(`127.0.0.1:${port}`);
      await h1.kill();
      await eventually("the tunnel to fail over", () =>
        exec(["kubectl", "--kubeconfig", file, "get", "--raw", "/readyz"], { env: lab.stack.env }).catch(() => false),
      );
      child.kill("SIGINT");
      expect([(await once(child, "exit"))[0], existsSync(file)]).to.deep.equal([0, false]);
    } finally {
      child.kill();
    }
    expect((await problems()).join("\n")).to.match(
      /^Cluster "lab": etcd is down on h1, and would lose quorum with one more member\na: (is down|does not answer SSH)$/,
    );
    expect(await shown()).to.include("h1 (down)");
  });

  it("status names lost quorum, and support still writes its archive", async () => {
    await h2.kill();
    await eventually(
      "the quorum to be missed",
      async () => (await problems())[0] === 'Cluster "lab": etcd has no quorum, so the API is down',
    );
    expect(await shown())
      .to.include("NO QUORUM")
      .and.include("etcd does not answer on a and b")
      .and.not.include("remove it");
    expect((await cliIn(lab.stack, "support", "-o", "down.tar.gz")).code).to.equal(0);
    expect(await exec(["tar", "-tzf", join(lab.stack.dir, "down.tar.gz")]))
      .to.include("nodes/a/not-read.txt")
      .and.include("nodes/c/etcd.log");
    expect((await cliIn(lab.stack, "tunnel", "--", "true")).code).to.equal(1);
  });

  it("status names a bastion that is down, and blames no machine behind it", async () => {
    await h5.kill();
    expect(await shown())
      .to.include(`The bastion ${h5.address}`)
      .and.not.include("Start the machine");
  });
});
