// One pass over the operations that can lose a cluster, for every commit. The longer suites try each in depth.
import { expect } from "chai";
import { h1, h2, h3, h4 } from "../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../lab/releases";
import { expectMarker, writeMarker } from "../support/marker";
import { commandLine, etcdMembers, leftovers, restartedBy, scenario } from "../support/scenario";

const OLD = PREVIOUS_KUBERNETES;
const directory = "/var/backups/it's kube";

scenario("the dangerous paths", { hosts: 4, versions: [OLD, KUBERNETES] }, (lab) => {
  afterEach(() => expectMarker(lab.kube));

  it("starts three control planes together", async () => {
    const cluster = { version: OLD, backup: { directory, schedule: "yearly" } };
    const output = await lab.up({ cluster, controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w: h4 } });
    await writeMarker(lab.kube);
    expect(output).to.match(/\bc: kubeadm init/);
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2", "h3"]);
  });

  it("rolls a bad flag back on one control plane, and tries it on no other", async () => {
    const restarted = await restartedBy([h2, h3, h4], async () => {
      const output = await lab.failedUp(lab.withCluster({ scheduler: { extraArgs: ["--v=nope"] } }));
      expect(output).to.match(/a \([^]*invalid argument "nope".*\s+What it had before is back, and running/);
    });
    expect(restarted).to.deep.equal({});
    expect(await commandLine(h1, "kube-scheduler")).not.to.include("--v=nope");
    await lab.expectSettled();
  });

  it("removes two control planes from etcd, the first among them, and cleans their machines", async () => {
    await lab.up({ controlPlanes: { b: h2 } });
    expect(await etcdMembers(h2)).to.deep.equal(["h2"]);
    expect(await lab.kube.readiness()).to.have.keys("h2", "h4");
    for (const host of [h1, h3]) expect(await leftovers(host), host.name).to.equal("");
  });

  it("joins a second control plane", async () => {
    await lab.up({ controlPlanes: { b: h2, d: h1 } });
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2"]);
  });

  it("upgrades every node", async () => {
    await lab.up(lab.withCluster({ version: KUBERNETES }));
    const versions = await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}");
    expect(versions.split(" ")).to.deep.equal(Array(3).fill(`v${KUBERNETES}`));
    await lab.expectSettled("--refresh");
  });

  it("restores a backup onto both control planes", async () => {
    const hostPath = await h2.run(`systemctl start pulumi-kubeadm-backup; ls "${directory}"/*-h2-*.tar.gz | tail -n 1`);
    await lab.kube.do("delete secret marker");
    await lab.up(lab.withCluster({ restore: { id: "first", from: { hostPath } } }));
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2"]);
    await lab.expectSettled("--refresh");
  });
});
