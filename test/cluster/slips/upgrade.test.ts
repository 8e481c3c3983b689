import { expect } from "chai";
import { h1, h2, h3, h4 } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { code, type Spec } from "../../support/program";
import { scenario } from "../../support/scenario";

scenario("slips around an upgrade", { hosts: 4, versions: [PREVIOUS_KUBERNETES, KUBERNETES] }, (lab) => {
  const old = {
    cluster: { version: PREVIOUS_KUBERNETES },
    controlPlanes: { cp: h1 },
    workers: { a: h2, b: h3, c: h4 },
  };
  const snapshots = "ls /var/lib/pulumi-kubeadm/snapshots";
  const serverVersion = async () => /"gitVersion": "(.*)"/.exec(await lab.kube.do("get --raw /version"))![1];

  async function expectHeldBack(change: Partial<Spec>) {
    const output = await lab.edit(change).failedUp("--parallel", "2");
    expect(output).to.include("Read-only file system").and.not.include("take a backup");
    expect(await serverVersion()).to.equal(`v${PREVIOUS_KUBERNETES}`);
  }

  before(async () => {
    await lab.up({ ...old, cni: false });
    await h4.run("mount -t tmpfs -o ro broken /opt/pulumi-kubeadm");
  });

  it("upgrades nothing while a Host that --parallel has queued cannot be staged", async () => {
    await expectHeldBack({ cluster: {} });
  });

  it("nor when that Host is declared late, as behind a slow resource", async () => {
    const host = code(`new Promise((resolve) => setTimeout(resolve, 20000, "${h4.address}"))`);
    await expectHeldBack({ cluster: {}, workers: { ...old.workers, c: { host } } });
  });

  it("keeps the backup from before the upgrade when its control plane is removed, and hands on a copy", async () => {
    await h4.run("umount /opt/pulumi-kubeadm");
    await lab.up({ cluster: {}, workers: {} });
    const archive = await h1.run(snapshots);
    await lab.up({ controlPlanes: { cp: h2 } });
    for (const host of [h1, h2]) expect(await host.run(snapshots), host.name).to.equal(archive);
    expect(await h2.run(`tar -tzf /var/lib/pulumi-kubeadm/snapshots/${archive}`)).to.include("etcd.db");
  });

  it("upgrades a kube-proxy that was left at the release before, and restarts no static pod", async () => {
    const image = (version: string) => `registry.k8s.io/kube-proxy:v${version}`;
    const processes = () => h2.run("pgrep -x 'kube-apiserver|etcd|kube-scheduler'");
    const before = await processes();
    await lab.kube.do(`set image daemonset/kube-proxy -n kube-system kube-proxy=${image(PREVIOUS_KUBERNETES)}`);
    await lab.up({}, "--refresh");
    expect(await lab.kube.do("get daemonset kube-proxy -n kube-system -o jsonpath={..image}")).to.equal(
      image(KUBERNETES),
    );
    expect(await processes()).to.equal(before);
    await lab.expectSettled("--refresh");
  });
});
