import { expect } from "chai";
import { h1, h2, h3, h4, h5, h6 } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { on } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { ETCDCTL, etcdMembers, scenario } from "../../support/scenario";

/** Creates ConfigMaps through its host's own API server, and lists those that were acknowledged. */
const WRITER = `for part in certificate key; do sed -n "s/ *client-$part-data: //p" /etc/kubernetes/admin.conf | base64 -d; done >/root/admin.pem
  for n in $(seq 5000); do
    curl -fsk -m 2 -o /dev/null --cert /root/admin.pem https://127.0.0.1:6443/api/v1/namespaces/default/configmaps \\
      --json "{\\"metadata\\": {\\"name\\": \\"write-$n\\"}}" && echo "configmap/write-$n" >>/root/acknowledged
    sleep 0.05
  done`;

scenario("3 control planes with no backup", { hosts: 6 }, (lab) => {
  const restoring = (id: string, from: object) => lab.withCluster({ restore: { id, from } });
  const acknowledged = async () => (await h3.run("cat /root/acknowledged || true")).split("\n");

  it("refuse a restore from a survivor while they have quorum", async () => {
    await lab.up({ controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w: h4 } });
    await writeMarker(lab.kube);
    expect(await lab.failedUp(restoring("early", { survivor: true }))).to.include("its etcd has quorum");
  });

  it("lose two under a writer, and status gives the edit at once", async () => {
    await h3.write("/root/writer", WRITER);
    await h3.run("systemd-run --quiet sh /root/writer");
    await eventually("100 writes", async () => (await acknowledged()).length > 100);
    await Promise.all([h1.destroy(), h2.destroy()]);
    const { output } = await cliIn(lab.stack, "status");
    expect(output)
      .to.include("NO QUORUM")
      .and.include("from: { survivor: true }")
      .and.not.match(/API +up|overload/);
  });

  it("come back as three after the third has lost power, killed in each phase, with every write", async () => {
    await h3.reboot();
    await h3.booted();
    const edit = { ...restoring("outage", { survivor: true }), controlPlanes: { c: h3, d: h5, e: h6 } };
    expect(await lab.previewed(edit)).to.include("REBUILDS etcd");
    for (const phase of [
      /c: .*stop etcd and the control plane/,
      /read its etcd's data/,
      /prepare the restored data/,
      /set the old data aside/,
      /start etcd and the control plane/,
    ])
      await lab.killUp({}, phase);
    await lab.up();
    expect((await lab.kube.do("get configmaps -o name")).split("\n")).to.include.members(await acknowledged());
    expect(await etcdMembers(h3)).to.deep.equal(["h3", "h5", "h6"]);
    expect(await lab.kube.readiness()).to.deep.equal({ h3: true, h4: true, h5: true, h6: true });
    expect(await h3.run("pgrep -cx etcd; ls /var/lib/pulumi-kubeadm/restore | grep -c work || true")).to.equal("1\n0");
    await lab.kube.serve("web", on(h4));
    expect(await lab.kube.fetch("web", h5)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("take a plain snapshot, after all have lost power and one has booted", async () => {
    await h3.run(`${ETCDCTL.replace("rbind:ro", "rbind:rw")} snapshot save /p/saved.db`);
    await h3.run(`mv /etc/kubernetes/pki/etcd/saved.db /root/; head -c 100000 /root/saved.db >/root/short.db`);
    await lab.kube.do("delete secret marker");
    await Promise.all([h3.kill(), h5.kill(), h6.kill()]);
    await h3.boot();
    await h3.booted();
    const edit = (name: string) => ({ ...restoring(name, { hostPath: `/root/${name}.db` }), controlPlanes: { c: h3 } });
    expect(await lab.failedUp(edit("short"))).to.include("Nothing was changed");
    await lab.up(edit("saved"));
    await expectMarker(lab.kube);
    expect(await etcdMembers(h3)).to.deep.equal(["h3"]);
  });
});
