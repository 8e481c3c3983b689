// Control planes that start together: until all have, no machine counts as a member, and the next run starts afresh.
import { expect } from "chai";
import { h1, h2, h3, h4, type LabHost } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { commandLine, etcdMembers, leftovers, scenario } from "../../support/scenario";
import { DESTROY, UP } from "../../support/stack";

const CONTROL_PLANES = [h1, h2, h3];
const INCOMPLETE = "/var/lib/pulumi-kubeadm/incomplete";
const has = (host: LabHost, file: string) => () => host.succeeds(`test -e ${file}`);

scenario("a cluster whose control planes start together", { hosts: 4 }, (lab) => {
  async function killAt(point: RegExp, moment?: () => Promise<boolean>) {
    const run = lab.stack.start(...UP);
    await run.printed(point);
    if (moment) await eventually(`the moment after ${point}`, moment);
    expect(run.child.exitCode, `the run should still be going at ${point}`).to.equal(null);
    await run.kill();
    await run.finished;
    await lab.stack.cancel();
  }

  it("is killed as it writes its files, and as it makes the CAs", async () => {
    lab.edit({ controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w: h4 } });
    await killAt(/write its configuration/);
    await killAt(/make the cluster's CAs/, has(h1, INCOMPLETE));
  });

  it("names the control plane whose kubelet does not start, and leaves no member", async () => {
    const controlPlanes = { a: h1, b: { host: h2, kubeletExtraArgs: ["--v=nope"] }, c: h3 };
    expect(await lab.failedUp({ controlPlanes })).to.match(
      /b \(.*the kubelet does not start.*invalid argument \\"nope/,
    );
    for (const host of CONTROL_PLANES) expect(await has(host, INCOMPLETE)(), host.name).to.equal(true);
  });

  it("loses a control plane's power during init", async () => {
    const run = lab.stack.start(...UP);
    await run.printed(/\bc: kubeadm init/);
    await eventually("etcd's manifest", has(h3, "/etc/kubernetes/manifests/etcd.yaml"));
    await h3.reboot();
    expect((await run.finished).output).to.match(/c \(.*the machine rebooted meanwhile/);
  });

  it("is killed during init, and again as its nodes join", async () => {
    await killAt(/\bc: kubeadm init/, has(h3, "/etc/kubernetes/manifests/etcd.yaml"));
    await killAt(/\bw: kubeadm join/);
  });

  it("converges as the one cluster that joins would give", async () => {
    const ca = await h1.run("cat /etc/kubernetes/pki/ca.crt");
    expect(await lab.up()).not.to.match(/kubeadm init|\w: reset/);
    expect(await etcdMembers(h2)).to.deep.equal(["h1", "h2", "h3"]);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true, h4: true });
    const shared = "cd /etc/kubernetes/pki; sha256sum ca.* front-proxy-ca.* etcd/ca.* sa.*; stat -c '%a %n' ca.* sa.*";
    for (const host of [h2, h3]) {
      expect(await host.run("cat /etc/kubernetes/pki/ca.crt")).to.equal(ca);
      expect(await host.run(shared)).to.equal(await h1.run(shared));
      expect(await has(host, "/etc/kubernetes/super-admin.conf")()).to.equal(false);
      expect(await commandLine(host, "etcd")).to.include("--initial-cluster-state=existing");
    }
    expect(await lab.kube.do("get configmap kubeadm-config -n kube-system -o yaml")).not.to.include("initial-cluster");
    const keyLine = (await h1.run("cat /etc/kubernetes/pki/ca.key")).split("\n")[2]!;
    expect(await lab.stack.exported()).not.to.include(keyLine);
    expect(
      await h2.run(`grep -rlF -- '${keyLine}' /run/pulumi-kubeadm* /var/log /var/lib/pulumi-kubeadm || true`),
    ).to.equal("");
    await lab.expectSettled("--refresh");
  });

  it("founds no second cluster when two members boot with empty disks, and the third is away", async () => {
    await h1.disconnect();
    for (const host of [h2, h3]) {
      await host.run(
        "systemctl stop kubelet; pkill -KILL -x etcd; mv /var/lib/etcd/member /root/member; systemctl start kubelet",
      );
    }
    for (const host of [h2, h3])
      await eventually("etcd to refuse", () =>
        host.succeeds("grep -rq 'cannot fetch cluster info' /var/log/pods/*etcd*"),
      );
    expect(await h2.run("ls /var/lib/etcd/member")).not.to.include("wal");
    for (const host of [h2, h3])
      await host.run(
        "systemctl stop kubelet; pkill -KILL -x etcd || true; rm -rf /var/lib/etcd/member; mv /root/member /var/lib/etcd",
      );
    await h1.reconnect();
  });

  it("is destroyed without a trace, once the operator has done without a last backup", async () => {
    expect(await lab.stack.failure(...DESTROY)).to.include("its last backup failed");
    lab.stack.env.PULUMI_KUBEADM_SKIP_LAST_BACKUP = "1";
    await lab.stack.destroy();
    for (const host of [...CONTROL_PLANES, h4]) expect(await leftovers(host), host.name).to.equal("");
  });
});
