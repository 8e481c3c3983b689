import { expect } from "chai";
import { h1, h2, h3, h4 } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { encryptedWith } from "../../support/encryption";
import { expectMarker, writeMarker } from "../../support/marker";
import { ETCDCTL, etcdMembers, restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";

scenario("slips with three control planes", { hosts: 4 }, (lab) => {
  const members = [h1, h2, h3];
  const hostAliases = Object.fromEntries(members.map(({ name, address }) => [name, address]));
  const cluster = { nodeDefaults: { hostAliases }, backup: { directory: "/root/backups", schedule: "yearly" } };
  const base = { cluster, controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w: h4 } };
  const setPeerUrls = async (hostOf: (member: typeof h1) => string) => {
    for (const member of members)
      await h1.run(`id=$(${ETCDCTL} member list | grep ', ${member.name}, ' | cut -d , -f 1)
        ${ETCDCTL} member update $id --peer-urls https://${hostOf(member)}:2380`);
  };

  before(async () => {
    await lab.up(base);
    await writeMarker(lab.kube);
    await h1.run("systemctl start pulumi-kubeadm-backup; cp /root/backups/* /root/saved.tar.gz");
  });

  it("restarts no member while another is down, when etcd's peer URLs are names", async () => {
    await setPeerUrls(({ name }) => name);
    await h3.kill();
    try {
      const restarted = await restartedBy([h1, h2], async () => {
        const edit = { cluster: { ...cluster, scheduler: { extraArgs: ["--v=1"] } } };
        expect(await lab.failedUp(edit)).to.include("cannot restart: h3 is down");
      });
      expect(restarted).to.deep.equal({});
    } finally {
      await h3.boot();
      await eventually("h3's member", () => h3.succeeds(`${ETCDCTL} endpoint health`));
      await setPeerUrls(({ address }) => address);
    }
  });

  it("keeps control planes that were only cut off from serving the data from before a restore", async () => {
    await writeMarker(lab.kube, "rolled-back");
    await Promise.all([h2, h3].map((host) => host.disconnect()));
    await lab.up({ cluster: { ...cluster, restore: { id: "cut", from: { hostPath: "/root/saved.tar.gz" } } } });
    await Promise.all([h2, h3].map((host) => host.reconnect()));
    const hasQuorum = "curl -s -m 2 127.0.0.1:2381/metrics | grep -qx 'etcd_server_has_leader 1'";
    await eventually("the old members to find each other", () => h2.succeeds(hasQuorum));
    for (const host of [h2, h3]) {
      await eventually(
        `${host.name}'s etcd to refuse reads`,
        () => host.succeeds(`${ETCDCTL} get /registry/secrets/default/rolled-back 2>&1 | grep -q 'user name\\|denied'`),
        30,
      );
      expect(await lab.kube.through(host).do("get secret rolled-back").catch(String)).to.include("ended with 1");
    }
    await lab.up({ cluster });
    expect(await etcdMembers(h2)).to.deep.equal(["h1", "h2", "h3"]);
    expect(await lab.kube.through(h3).do("get secrets -o name")).to.equal("secret/marker");
    await eventually("the fence to end", () => h1.succeeds("! systemctl -q is-active pulumi-kubeadm-fence"));
  });

  it("can read on every control plane what one encrypted before its edit was rolled back", async () => {
    const broken = { ...cluster, ...encryptedWith("one", "identity"), scheduler: { extraArgs: ["--v=nope"] } };
    const run = lab.edit({ cluster: broken }).start(...UP);
    await run.printed(/\ba: restart kube-apiserver$/m);
    await eventually("a Secret to be written with the key", () =>
      h1.succeeds(`export KUBECONFIG=/etc/kubernetes/admin.conf
        kubectl -s https://${h1.address}:6443 --request-timeout 2s annotate secret marker --overwrite at=$(date +%s%N)
        ${ETCDCTL} get /registry/secrets/default/marker | grep -aq k8s:enc:secretbox:v1:one`),
    );
    expect((await run.finished).output).to.include("What it had before is back, and running");
    for (const host of members) await expectMarker(lab.kube.through(host));
    expect(await lab.edit({ cluster }).failedUp("--refresh")).to.match(/needs? the key "one"/);
    await expectMarker(lab.kube);
  });
});
