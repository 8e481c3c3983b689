import { expect } from "chai";
import { publishBuiltContainerd } from "../../lab/build/mirror";
import { h1, h2 } from "../../lab/host";
import { expectMarker, writeMarker } from "../../support/marker";
import { leftovers, scenario } from "../../support/scenario";

const directory = "/var/backups/kubernetes";

scenario("containerd 2.4.0, whose `ctr run` cannot mount a folder", { hosts: 2 }, (lab) => {
  it("starts control planes together, and pulls no CoreDNS that the program declines", async () => {
    await publishBuiltContainerd("2.4.0");
    const cluster = {
      install: { containerdVersion: "2.4.0" },
      coreDns: false,
      backup: { directory, schedule: "yearly" },
    };
    expect(await lab.up({ cluster, controlPlanes: { a: h1, b: h2 } })).to.match(/\bb: kubeadm init/);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true });
    expect(await h1.run("ctr --version")).to.include("2.4.0");
    expect(await h1.run("ctr -n k8s.io images ls -q")).not.to.include("coredns");
  });

  it("takes a backup, and restores it", async () => {
    await writeMarker(lab.kube);
    const hostPath = await h1.run(`systemctl start pulumi-kubeadm-backup; ls ${directory}/*.tar.gz | tail -n 1`);
    await lab.kube.do("delete secret marker");
    await lab.up(lab.withCluster({ restore: { id: "first", from: { hostPath } } }));
    await expectMarker(lab.kube);
    expect(await h1.run("grep pulumi-kubeadm-image /proc/mounts || true")).to.equal("");
  });

  it("leaves clean machines", async () => {
    await lab.stack.destroy();
    for (const host of [h1, h2]) expect(await leftovers(host), host.name).to.equal("");
  });
});
