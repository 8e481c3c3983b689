// What an operator does after a run has died: reverts the edit, makes another, or starts a second run.
import { expect } from "chai";
import { h1, h2, h3 } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { NETWORK } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { keysInEtcd } from "../../support/encryption";
import { hasAccess } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";

const RECORDS = "/var/lib/pulumi-kubeadm";
const KEY_FILE = "/etc/kubernetes/pki/pulumi-kubeadm-encryption.yaml";

scenario("a restore that is abandoned, and keys that are rotated", { hosts: 2 }, (lab) => {
  const base = { encryptSecrets: true, backup: { directory: "/var/backups/k", schedule: "yearly", keep: 9 } };
  const restoring = (id: string) => ({ cluster: { ...base, restore: { id, from: { hostPath: "/root/b.tar.gz" } } } });
  const hasLater = async () => (await lab.kube.do("get secrets -o name")).includes("later");
  let alice: string;

  before(async () => {
    const after =
      'exports.alice = new ClusterUser("alice", { cluster, roles: [{ clusterRole: "cluster-admin" }] }).kubeconfig;';
    await lab.up({ cluster: base, controlPlanes: { cp: h1 }, workers: { w: h2 }, after });
    alice = (await lab.stack.outputs()).alice!;
    await writeMarker(lab.kube);
    await h1.run("systemctl start pulumi-kubeadm-backup; cp /var/backups/k/*.tar.gz /root/b.tar.gz");
    await lab.up({ after: "" });
    await writeMarker(lab.kube, "later");
  });

  it("goes back to the data from before, if it is taken out after the swap", async () => {
    // The swap ends with rmdir, which here waits until the run is dead.
    await h1.write(
      "/usr/local/bin/rmdir",
      '#!/bin/sh\n: >/root/swapped; while [ -e "$0" ]; do sleep 0.2; done; exec /bin/rmdir "$@"\n',
      "755",
    );
    await lab.killUp(restoring("1"), /set the old data aside/, () =>
      h1.succeeds("test -e /root/swapped -a -d /var/lib/etcd/restored -a ! -e /var/lib/etcd/restored/member"),
    );
    await h1.run("rm /usr/local/bin/rmdir");
    lab.edit({ cluster: base });
    expect((await cliIn(lab.stack, "status")).output).to.include('the restore "1" is unfinished');
    expect(await lab.stack.failedUp()).to.match(/the restore "1" is unfinished[^]*Its preview names/);
    expect(await h1.succeeds("pgrep -x etcd")).to.equal(false);
    expect((await lab.stack.summary("--refresh")).join(" ")).to.include("undo the restore that was cut short");
    await lab.up({}, "--refresh");
    expect([await hasLater(), await hasAccess(h1, alice)]).to.deep.equal([true, false]);
    await lab.expectSettled("--refresh");
  });

  it("is refused if it is taken out once etcd has started, and ends when it is put back", async () => {
    await lab.killUp(restoring("2"), /start etcd and the control plane/, () =>
      h1.succeeds(`ls ${RECORDS}/restore/*.started`),
    );
    lab.edit({ cluster: base });
    for (const args of [[], ["--refresh"]])
      expect(await lab.stack.failedUp(...args)).to.match(
        /the restore "2" is unfinished[^]*Give the Cluster restore: \{"id":"2"/,
      );
    await lab.up(restoring("2"));
    expect([await hasLater(), await hasAccess(h1, alice)]).to.deep.equal([false, false]);
    await lab.up({ cluster: base });
    await lab.expectSettled("--refresh");
  });

  it("works after a power cut during a restart of etcd", async () => {
    await writeMarker(lab.kube, "later");
    const edit = { cluster: { ...base, etcd: { extraArgs: ["--log-level=warn"] } } };
    const run = lab.edit(edit).start(...UP);
    await run.printed(/restart etcd/);
    await eventually("the API server to be parked", () =>
      h1.succeeds("test -e /etc/kubernetes/manifests/.kube-apiserver.yaml.parked"),
    );
    await h1.kill();
    await run.kill();
    await lab.stack.cancel();
    await h1.boot();
    await h1.booted();
    await lab.up(restoring("3"));
    await expectMarker(lab.kube);
    expect(await hasLater()).to.equal(false);
  });

  it("leaves a cluster as it is when it is renamed with restore still in the program", async () => {
    await lab.up({
      after: 'exports.bob = new ClusterUser("bob", { cluster, roles: [{ clusterRole: "cluster-admin" }] }).kubeconfig;',
    });
    const { bob } = await lab.stack.outputs();
    expect(await restartedBy([h1, h2], () => lab.up({ name: "renamed" }))).to.deep.equal({});
    expect(await hasAccess(h1, bob!)).to.equal(true);
    await lab.expectSettled("--refresh");
  });

  it("lets a rotation that was suspended write nothing, once another has taken over", async () => {
    const rotating = (encryptionKey: string) => ({ cluster: { ...base, rotate: { encryptionKey } } });
    const first = lab.edit(rotating("1")).start(...UP);
    await first.printed(/step 3 of \d+: make it first everywhere/);
    await lab.stack.cancel();
    await first.signal("STOP");
    try {
      await lab.up(rotating("2"));
    } finally {
      await first.signal("CONT");
    }
    // The controller manager and the scheduler have outlived five restarts of their API server.
    for (const port of [10257, 10259]) await h1.run(`curl -fsk https://127.0.0.1:${port}/healthz`);
    const keys = await h1.run(`cat ${KEY_FILE}`);
    expect((await first.finished).output).to.include("this run has lost its turn");
    expect(await h1.run(`cat ${KEY_FILE}`)).to.equal(keys);
    await expectMarker(lab.kube);
    await lab.up();
    await lab.expectSettled("--refresh");
  });

  it("takes the backup before the old encryption key is gone, as the preview says", async () => {
    const [key] = await keysInEtcd(h1);
    await h1.run("rm /var/backups/k/*");
    lab.edit({ cluster: { ...base, rotate: { ca: "1", encryptionKey: "3" } } });
    expect((await lab.stack.summary()).join(" ")).to.match(
      /take a backup, and replace the CAs.*replace the encryption key/,
    );
    await lab.up();
    expect(await h1.run('tar -xzOf "$(ls /var/backups/k/* | head -n 1)" encryption.yaml')).to.include(key);
    expect(await keysInEtcd(h1))
      .to.have.length(1)
      .and.not.include(key);
  });
});

scenario(
  "edits on top of a procedure that was reverted",
  { hosts: 3, versions: [PREVIOUS_KUBERNETES, KUBERNETES] },
  (lab) => {
    const old = { version: PREVIOUS_KUBERNETES };
    const endpoint = { virtualIp: `${NETWORK}.100` };
    const kubeletServer = () => h2.run("sed -n 's/ *server: //p' /etc/kubernetes/kubelet.conf");

    before(() => lab.up({ cluster: old, controlPlanes: { cp: h1 }, workers: { w: h2 } }));

    it("bring a worker back from an endpoint that was abandoned, once the preview has said so", async () => {
      const before = await kubeletServer();
      await lab.killUp(
        { cluster: { ...old, endpoint } },
        /w: .*point the kubelet at the endpoint/,
        async () => (await kubeletServer()) !== before,
      );
      expect(await lab.edit({ cluster: old }).failedUp()).to.include("the move of its endpoint is unfinished");
      expect((await lab.stack.summary()).join(" ")).to.include("move the endpoint to HAProxy on each node");
      await lab.up();
      expect([await kubeletServer(), await h1.succeeds("pgrep -x keepalived")]).to.deep.equal([before, false]);
      await lab.expectSettled("--refresh");
    });

    it("are refused during a rotation of the CAs: an upgrade, a join and a move of the endpoint", async () => {
      const rotate = { ca: "1" };
      await lab.killUp({ cluster: { ...old, rotate } }, /step 2 of \d+: trust both on the workers/);
      lab.edit({ cluster: old });
      const restarted = await restartedBy([h1, h2], async () => {
        for (const edit of [{ cluster: {} }, { workers: { w: h2, x: h3 } }, { cluster: { ...old, endpoint } }])
          expect(await lab.failedUp(edit)).to.match(/rotate.ca is unfinished[^]*Give rotate.ca its last value/);
        expect(await lab.failedUp({ cluster: { rotate } })).to.match(/cannot be upgraded: rotate.ca is unfinished/);
      });
      expect([restarted, await h3.succeeds("test -e /etc/kubernetes/kubelet.conf")]).to.deep.equal([{}, false]);
      await lab.up({ cluster: { ...old, rotate } });
      await lab.expectSettled("--refresh");
    });

    it("take no kubelet back for an old state with its old program", async () => {
      const [state, { cluster }] = [await lab.stack.exported(), lab.spec];
      await lab.up({ cluster: { ...cluster, version: KUBERNETES } });
      await lab.stack.import(state);
      const labelled = { workers: { w: { host: h2, labels: { disk: "ssd" } } } };
      const restarted = await restartedBy([h1, h2], async () => {
        expect(await lab.failedUp({ cluster, ...labelled })).to.include(`Set version to ${KUBERNETES}`);
        await lab.up(labelled);
      });
      expect([restarted, await h2.run("kubelet --version")]).to.deep.equal([{}, `Kubernetes v${KUBERNETES}`]);
    });

    it("take back a flag that a killed run has set, with no refresh", async () => {
      const { cluster } = lab.spec;
      const hasFlag = () => h1.succeeds("grep -q -- --v=2 /etc/kubernetes/manifests/kube-scheduler.yaml");
      const flagged = { cluster: { ...cluster, scheduler: { extraArgs: ["--v=2"] } } };
      await lab.killUp(flagged, /restart kube-scheduler/, hasFlag);
      expect(await lab.up({ cluster })).to.include("differs in more than the preview showed");
      expect((await lab.stack.summary()).join(" ")).to.include("cp: restart kube-scheduler");
      await lab.up();
      expect(await hasFlag()).to.equal(false);
    });

    it("restart no API server for a label, although its manifest has drifted, until the preview names that", async () => {
      await h1.run(
        "sed -i 's/--allow-privileged=true/--allow-privileged=false/' /etc/kubernetes/manifests/kube-apiserver.yaml",
      );
      await eventually("the hand edit", () =>
        h1.succeeds("pgrep -f 'allow-privileged=[f]alse' && curl -fsk https://127.0.0.1:6443/readyz"),
      );
      const labelled = { controlPlanes: { cp: { host: h1, labels: { rack: "1" } } } };
      const server = () => h1.run("pgrep -x kube-apiserver");
      const before = await server();
      expect(await lab.up(labelled)).to.include("differs in more than the preview showed");
      expect([await server(), (await lab.kube.node("h1")).metadata.labels?.rack]).to.deep.equal([before, "1"]);
      expect((await lab.stack.summary()).join(" ")).to.match(/cp: restart kube-apiserver.*The API pauses/);
      await lab.up();
      await lab.expectSettled("--refresh");
    });
  },
);
