import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { h1, h2, h3, h4, h5, h6, type LabHost } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { ETCDCTL, etcdMembers, restartedBy, type Scenario, scenario } from "../../support/scenario";
import { Stack, UP } from "../../support/stack";

const directory = "/var/backups/it's kube";
const inDirectory = (host: LabHost, script: string) => host.run(`cd "${directory}"; ${script}`);
const archives = async (host: LabHost) => (await inDirectory(host, "ls -A")).split("\n").filter(Boolean);
/** An archive is named after the second in which it was made. */
const backUp = (host: LabHost) => host.succeeds("sleep 1; systemctl start pulumi-kubeadm-backup");

const path = "/etc/kubernetes/encryption.yaml";
const keys = [{ name: "one", secret: Buffer.alloc(32, 7).toString("base64") }];
const content = JSON.stringify({
  apiVersion: "apiserver.config.k8s.io/v1",
  kind: "EncryptionConfiguration",
  resources: [{ resources: ["secrets"], providers: [{ secretbox: { keys } }, { identity: {} }] }],
});
const encrypted = {
  apiServer: { extraArgs: [`--encryption-provider-config=${path}`] },
  controlPlane: { files: { [path]: { content, mountInto: ["apiServer"] } } },
};

async function writeData({ kube }: Scenario) {
  await kube.do("create configmap marker --from-literal=kept=yes");
  await kube.do("create secret generic marker --from-literal=kept=sesame");
}
const deleteData = ({ kube }: Scenario) => kube.do("delete configmap,secret marker");
async function expectData({ kube }: Scenario) {
  expect(await kube.do("get configmap,secret marker -o jsonpath={..data.kept}")).to.equal(`yes ${btoa("sesame")}`);
}

scenario("backups of 3 control planes", { hosts: 6 }, (lab) => {
  const restoring = (id: string, hostPath = "/root/good.tar.gz") =>
    lab.withCluster({ restore: { id, from: { hostPath } } });
  const revision = async () =>
    Number(/"resourceVersion":"(\d+)"/.exec(await lab.kube.do("get --raw /api/v1/namespaces"))![1]);

  it("come from a timer, whole, private and uploaded, and only the newest stay", async () => {
    const backup = { directory, schedule: "*:*:0/10", keep: 2, upload: "cp -t /srv", encryptTo: false };
    await lab.up({
      cluster: { ...encrypted, backup },
      controlPlanes: { a: h1, b: h2, c: h3 },
      workers: { w: h4, old: h5 },
    });
    await writeData(lab);
    expect(await h1.run(`${ETCDCTL} get /registry/secrets/default/marker | tr -cd '[:print:]'`)).to.include(
      "k8s:enc:secretbox",
    );
    await h2.run("rm -f /srv/*");
    await eventually("three more uploads", async () => Number(await h2.run("ls /srv | wc -l")) >= 3);
    await lab.up(lab.withCluster({ backup: { ...backup, schedule: "yearly" } }));
    await eventually("the last to end", async () => (await archives(h2)).length === 2);
    await inDirectory(h2, 'cp "$(ls | tail -n 1)" /root/good.tar.gz');
    expect(await inDirectory(h2, "stat -c '%a %U' . * | sort -u")).to.equal("600 root\n700 root");
    expect((await h2.run("tar -tzf /root/good.tar.gz")).split("\n")).to.include.members([
      "manifest.json",
      "etcd.db",
      "pki/ca.key",
      "encryption.yaml",
    ]);
    expect(JSON.parse(await h2.run("tar -xzOf /root/good.tar.gz manifest.json"))).to.include({
      format: 1,
      clusterId: (await lab.stack.outputs()).id,
      kubernetesVersion: KUBERNETES,
    });
  });

  it("do not pile up behind a failed upload, lose none to a full disk, and a refresh reports those and an overdue one", async () => {
    const before = await archives(h1);
    await h1.run("mv /srv /srv.away");
    expect(await backUp(h1)).to.equal(false);
    const after = await archives(h1);
    expect([after.length, after[0]]).to.deep.equal([2, before[1]]);

    await inDirectory(
      h3,
      `cp -a . /root/kept; mount -t tmpfs -o size=$(du -sk . | cut -f1)k,mode=700 full "$PWD"; cp -a /root/kept/. "$PWD"`,
    );
    const kept = await archives(h3);
    expect(await backUp(h3)).to.equal(false);
    expect(await archives(h3)).to.deep.equal(kept);

    await h2.run("touch -d '2 years ago' /var/lib/pulumi-kubeadm/backup/succeeded");
    const { output } = await lab.stack.run("refresh", "--yes", "--skip-preview");
    expect(output).to.match(/a \(.*its last backup failed[^]*The upload failed/);
    expect(output).to.match(/c \(.*its last backup failed[^]*No space left/);
    expect(output).to.match(/b \(.*its backup is overdue/);
    await lab.expectSettled();
  });

  it("are refused untouched if cut short, of another cluster, or with a path that escapes", async () => {
    await h2.run(`cd /root; head -c 20000 good.tar.gz >short.tar.gz
      mkdir x; tar -xzf good.tar.gz -C x; tar -czPf escaping.tar.gz -C x --transform 's,^./etcd.db,../../../../../root/escaped,' .
      old=$(sha256sum <x/pki/ca.crt | cut -c1-64); cp x/pki/etcd/ca.crt x/pki/ca.crt
      sed -i "s/$old/$(sha256sum <x/pki/ca.crt | cut -c1-64)/" x/manifest.json; tar -czf foreign.tar.gz -C x .`);
    const causes = { short: "is cut short", escaping: "no plain file inside it", foreign: "is of another cluster" };
    const restarted = await restartedBy([h1, h2, h3], async () => {
      for (const [name, cause] of Object.entries(causes))
        expect(await lab.failedUp(restoring(name, `/root/${name}.tar.gz`))).to.include(cause);
    });
    expect(restarted).to.deep.equal({});
    expect(await h1.run("ls /root; ls -A /var/lib/pulumi-kubeadm/restore")).to.equal("");
    await lab.expectSettled();
  });

  it("roll a healthy cluster back although killed twice, and leave it with the declared nodes", async () => {
    await lab.up({ workers: { w: h4, late: h6 } });
    await deleteData(lab);
    const before = await revision();
    expect(await lab.previewed(restoring("first"))).to.include("DATA WILL BE ROLLED BACK");
    for (const point of [/set the old data aside/, /start etcd and the control plane/]) {
      const run = lab.stack.start(...UP);
      await run.printed(point);
      if (point.source.startsWith("start")) await eventually("etcd to start", () => h1.succeeds("pgrep -x etcd"));
      await run.kill();
      await lab.stack.cancel();
    }
    await lab.up();
    await expectData(lab);
    expect(await revision()).to.be.above(before + 1e9);
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2", "h3"]);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true, h4: true, h6: true });
    expect(await h3.run("ls /var/lib/etcd/before-restore-*/snap/db")).not.to.equal("");
    await lab.kube.serve("web", on(h6));
    expect(await lab.kube.fetch("web", h4)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("leave nothing to do when restore is taken out of the program", async () => {
    const { cluster } = lab.spec;
    lab.edit(lab.withCluster({ restore: undefined }));
    await lab.expectSettled();
    lab.edit({ cluster });
  });

  it("bring the cluster back after two of the three are killed, and take one in again when it returns", async () => {
    await deleteData(lab);
    await Promise.all([h1.kill(), h3.kill()]);
    await lab.up({ ...restoring("second"), controlPlanes: { b: h2, c: h3 } });
    await expectData(lab);
    expect(await etcdMembers(h2)).to.deep.equal(["h2"]);
    await h3.boot();
    await eventually("its kubelet to be held back", () =>
      h3.succeeds("journalctl -b -u kubelet | grep -q 'Node was deleted'"),
    );
    await lab.up({ controlPlanes: { b: h2, c: h3, d: h5 } });
    expect(await etcdMembers(h2)).to.deep.equal(["h2", "h3", "h5"]);
    expect(await h3.run("ls /var/lib/pulumi-kubeadm/expelled-etcd")).to.include("snap");
    expect(await lab.kube.readiness()).to.deep.equal({ h2: true, h3: true, h4: true, h5: true, h6: true });
    await lab.expectSettled("--refresh");
  });
});

scenario("a cluster whose only control plane is lost", { hosts: 3 }, (lab) => {
  const cluster = { ...encrypted, backup: { directory } };
  const restore = { id: "outage", from: { localPath: "saved.tar.gz" } };

  it("is not restored without its encryption key", async () => {
    await lab.up({ cluster, controlPlanes: { cp: h1 }, workers: { w: h2 } });
    await lab.kube.serve("web", on(h2));
    await writeData(lab);
    // Several pieces of a transfer.
    await h1.run("head -c 5M /dev/urandom >/etc/kubernetes/pki/ballast");
    expect(await backUp(h1)).to.equal(true);
    writeFileSync(
      join(lab.stack.dir, restore.from.localPath),
      await inDirectory(h1, "base64 $(ls | tail -n 1)"),
      "base64",
    );
    await h1.kill();
    expect(await lab.failedUp({ cluster: { restore }, controlPlanes: { cp: h3 } })).to.include("lacks the key one");
  });

  it("comes back on a new machine in one `up`, with its worker, its traffic and its kubeconfigs", async () => {
    const [old, { id }] = [lab.kube.through(h3), await lab.stack.outputs()];
    const restarted = await restartedBy([h2], () =>
      lab.up({ cluster: { ...cluster, restore }, controlPlanes: { cp: h3 } }),
    );
    // DNS is spread again, which may move the worker's pod.
    expect((restarted.h2 ?? []).filter((program) => program !== "coredns")).to.deep.equal([]);
    expect((await lab.stack.outputs()).id).to.equal(id);
    await expectData(lab);
    expect(await old.readiness()).to.deep.equal({ h2: true, h3: true });
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
    await lab.expectSettled();
    await lab.expectSettled("--refresh");
  });
});

scenario("a backup of the release before", { hosts: 2, versions: [PREVIOUS_KUBERNETES, KUBERNETES] }, (lab) => {
  it("is restored into a new stack, and gets all that an upgrade adds", async () => {
    await lab.up({ cluster: { version: PREVIOUS_KUBERNETES, backup: { directory } }, controlPlanes: { cp: h1 } });
    await writeData(lab);
    await backUp(h1);
    lab.stack.remove();
    lab.stack = await Stack.create("second");
    writeFileSync(join(lab.stack.dir, "saved.tar.gz"), await inDirectory(h1, "base64 $(ls | tail -n 1)"), "base64");
    await h1.kill();
    const restore = { id: "outage", from: { localPath: "saved.tar.gz" } };
    await lab.up({ cluster: { version: KUBERNETES, restore }, controlPlanes: { cp: h2 } });
    await expectData(lab);
    expect(await lab.kube.do("get configmap kubeadm-config -n kube-system -o yaml")).to.include(`v${KUBERNETES}`);
    expect(await lab.kube.do("get daemonset kube-proxy -n kube-system -o jsonpath={..image}")).to.include(
      `v${KUBERNETES}`,
    );
    await lab.expectSettled("--refresh");
  });
});
