import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bash } from "../../lab/exec";
import { h1, h2, h3, h4, type LabHost } from "../../lab/host";
import { objectAt, objectsIn, S3_PORT, startS3 } from "../../lab/s3";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { on } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { restartedBy, scenario } from "../../support/scenario";
import { Stack } from "../../support/stack";

const DEFAULT_DIRECTORY = "/var/backups/kubernetes";
/** An archive is named after the second in which it was made. */
const backUp = (host: LabHost) => host.succeeds("sleep 1; systemctl start pulumi-kubeadm-backup");
const failureOf = async (host: LabHost) =>
  (await backUp(host)) ? "It succeeded." : host.run("journalctl -u pulumi-kubeadm-backup -n 8 -o cat");

scenario("backups of 1 + 1", { hosts: 4 }, (lab) => {
  const prefix = "our cluster";
  const cli = (...args: string[]) => cliIn(lab.stack, ...args);
  const keys = { identity: "", recipient: "", other: "" };
  let s3: object;
  const stored = () => ({ s3, encryptTo: [keys.recipient], schedule: "yearly" });

  it("are on with no argument, and bring a deleted namespace back", async () => {
    await lab.up({ cluster: { encryptSecrets: true }, controlPlanes: { a: h1 }, workers: { w: h2 } });
    expect(await h1.run("systemctl show pulumi-kubeadm-backup.timer -p TimersCalendar")).to.include("*-*-* *:00:00");
    await writeMarker(lab.kube);
    await lab.kube.do("create namespace precious");
    const { code, output } = await cli("backup", "--output", "saved");
    expect([code, statSync(join(lab.stack.dir, "saved")).mode & 0o777], output).to.deep.equal([0, 0o600]);
    await lab.kube.do("delete namespace precious --wait=false");
    const restore = { id: "slip", from: { localPath: "saved" } };
    expect(await lab.previewed(lab.withCluster({ restore }))).to.match(/backup saved, of [\d-]+ [\d:]+ UTC/);
    await lab.up();
    expect(await lab.kube.do("get namespace precious -o jsonpath={.status.phase}")).to.equal("Active");
  });

  it("are fetched into a folder that Git ignores", async () => {
    const { code, output } = await cli("backup");
    expect(code, output).to.equal(0);
    const listed = await bash('cd "$1"; git init -q; git status --porcelain --ignored cluster-backups', lab.stack.dir);
    expect(listed.trim()).to.equal("!! cluster-backups/");
  });

  it("stay in the cluster when their control plane is replaced, and leave no key on that", async () => {
    const sums = (host: LabHost) => host.run(`cd ${DEFAULT_DIRECTORY}; for name in $(ls); do sha256sum <$name; done`);
    const before = await sums(h1);
    await lab.up({ ...lab.withCluster({ restore: undefined }), controlPlanes: { b: h3 } });
    expect(await sums(h3)).to.include(before);
    expect([before === "", await sums(h1)]).to.deep.equal([false, ""]);
    expect((await cli("status")).output).to.match(/: healthy\n[^]*Last backup .* on b: /);
  });

  it("fail when a mount is absent, the disk is nearly full, or a program in the upload's pipe is missing", async () => {
    await h3.run("mkdir -p /srv/nas; mount -t tmpfs -o size=100m nas /srv/nas");
    const backup = { directory: "/srv/nas/k", upload: 'age <"$1" | cat >/root/copy', encryptTo: false };
    await lab.up(lab.withCluster({ backup }));
    await h3.run("head -c 85M /dev/zero >/srv/nas/other");
    expect(await failureOf(h3)).to.include("No space left for a backup in /srv/nas/k");
    await h3.run("rm /srv/nas/other");
    expect(await failureOf(h3)).to.include("The upload failed");
    await h3.run("umount /srv/nas");
    expect(await failureOf(h3)).to.include("/srv/nas is not mounted");
    expect(await h3.run("ls -A /srv/nas")).to.equal("");
    expect((await cli("status")).output).to.include("its last backup failed");
  });

  it("go to a store encrypted, and are pruned there, and stock age opens them", async () => {
    s3 = { ...(await startS3()), prefix, keep: 2 };
    await h2.run("apt-get -q update; apt-get -qy install age");
    [keys.identity, keys.other] = [await h2.run("age-keygen | tee /root/key"), await h2.run("age-keygen")];
    keys.recipient = await h2.run("age-keygen -y /root/key");
    const refused = { ...stored(), s3: { ...s3, secretAccessKey: "another sesame" } };
    expect(await lab.failedUp(lab.withCluster({ backup: refused }))).to.match(/cannot list the bucket backups[^]*403/);
    expect(await restartedBy([h3], () => lab.up(lab.withCluster({ backup: stored() })))).to.deep.equal({});
    for (let count = 0; count < 3; count++) expect(await failureOf(h3)).to.equal("It succeeded.");
    const names = await objectsIn(prefix);
    expect(names.map((name) => name.replace(/\.age$/, "")).join("\n")).to.equal(
      await h3.run(`ls ${DEFAULT_DIRECTORY} | tail -n 2`),
    );
    const object = await objectAt(`${prefix}/${names[0]}`);
    expect(object.toString("latin1"))
      .to.match(/^age-encryption.org/)
      .and.not.include("PRIVATE KEY");
    await h2.write("/root/object", object.toString("base64"));
    expect(await h2.run("base64 -d /root/object | age -d -i /root/key | tar -tz")).to.include("pki/ca.key");
    expect(await lab.stack.run("stack", "export").then(({ output }) => output)).not.to.include("sesame");
    await lab.expectSettled("--refresh");
  });

  it("fail while the store is out, and go on afterwards", async () => {
    const rule = `OUTPUT -p tcp --dport ${S3_PORT} -j REJECT --reject-with tcp-reset`;
    await h3.run(`iptables -I ${rule}`);
    expect(await failureOf(h3)).to.include("The store backups failed. The archive is kept.");
    await h3.run(`iptables -D ${rule}`);
    await lab.kube.serve("web", on(h2));
    expect(await failureOf(h3)).to.equal("It succeeded.");
  });

  it("pass a drill that restarts and leaves nothing, but not with a wrong key of either kind", async () => {
    for (const name of ["identity", "other"] as const) writeFileSync(join(lab.stack.dir, name), keys[name]);
    await h3.run(`cd /root; mkdir x; tar -xzf "$(ls ${DEFAULT_DIRECTORY}/* | tail -n 1)" -C x; cd x
      old=$(sha256sum <encryption.yaml | cut -c1-64)
      sed -i -E "s|[A-Za-z0-9+/]{43}=|$(head -c 32 /dev/urandom | base64)|" encryption.yaml pki/*encryption.yaml
      sed -i "s/$old/$(sha256sum <encryption.yaml | cut -c1-64)/g" manifest.json; tar -czf ../keyless.tar.gz .`);
    const restarted = await restartedBy([h3], async () => {
      expect((await cli("drill", "s3:latest", "-i", "identity")).output).to.match(
        /\.age restores\.\n.* has \d{3} objects\. Its keys open all [1-9]/,
      );
      expect((await cli("drill", "s3:latest", "-i", "other")).output).to.include("encrypted to another key");
      expect((await cli("drill", "/root/keyless.tar.gz")).output).to.include("Its keys do not open its Secrets");
    });
    expect(restarted).to.deep.equal({});
    const left =
      "pgrep -cx 'etcd|kube-apiserver'; ls /var/lib/pulumi-kubeadm/restore /run | grep -E 'work$|download|-image' || true";
    expect(await h3.run(left)).to.equal("2");
    expect((await cli("status")).output).to.match(/: healthy\n[^]*Last drill +20.* with the archive of 20/);
  });

  it("bring the cluster back with its worker in one `up`, when its control plane and the state are lost", async () => {
    const { id } = await lab.stack.outputs();
    lab.stack.remove();
    lab.stack = await Stack.create("second");
    const restore = { id: "outage", from: { s3: "latest", prefix }, identity: keys.identity };
    const backup = { ...stored(), s3: { ...s3, prefix: "second" } };
    const edit = { ...lab.withCluster({ restore, backup, adopt: true }), controlPlanes: { c: h4 } };
    expect(await lab.failedUp(edit)).to.include("is a worker of a cluster that still runs");
    await h3.kill();
    const restarted = await restartedBy([h2], () => lab.up(edit));
    // DNS is spread again, which may move the worker's pod.
    expect((restarted.h2 ?? []).filter((program) => program !== "coredns")).to.deep.equal([]);
    expect((await lab.stack.outputs()).id).to.equal(id);
    await expectMarker(lab.kube);
    await eventually("the worker to be Ready", async () => (await lab.kube.readiness()).h2);
    expect(await lab.kube.fetch("web", h4)).to.equal("hello");
    expect(
      await h4.run("grep -rl AGE-SECRET-KEY /etc /run /var/lib/pulumi-kubeadm /var/log/pulumi-kubeadm || true"),
    ).to.equal("");
    await lab.expectSettled("--refresh");
  });
});
