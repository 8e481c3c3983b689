import { expect } from "chai";
import { h1, h2, h3 } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { encryptedWith, ENCRYPTION_FILE, keysInEtcd } from "../../support/encryption";
import { expectMarker, writeMarker } from "../../support/marker";
import { scenario } from "../../support/scenario";
import { startCallingFromPod } from "../../support/traffic";

const OWN_FILE = "/etc/kubernetes/pki/pulumi-kubeadm-encryption.yaml";

scenario("the keys of 2 + 1", { hosts: 3 }, (lab) => {
  const backup = { directory: "/var/backups/k" };
  const keysOn = async (host: typeof h1) =>
    (await host.run(`sed -nE 's/.* name: "(.*)"/\\1/p' ${OWN_FILE}`)).split("\n");
  let hostPath: string;

  it("take over the user's own encryption file", async () => {
    await lab.up({ cluster: { ...encryptedWith("one"), backup }, controlPlanes: { a: h1 }, workers: { w: h3 } });
    for (const name of ["marker", "second", "third"]) await writeMarker(lab.kube, name);
    await lab.up({ cluster: { encryptSecrets: true, backup } });
    expect(await keysInEtcd(h1))
      .to.deep.equal(await keysOn(h1))
      .and.match(/^pulumi-key-\w+$/);
    expect(await h1.succeeds(`test -e ${ENCRYPTION_FILE}`)).to.equal(false);
    expect(await lab.kube.do("get configmap kubeadm-config -n kube-system -o yaml"))
      .to.include(OWN_FILE)
      .and.not.include(ENCRYPTION_FILE);
    await expectMarker(lab.kube);
  });

  it("reach a new control plane", async () => {
    await lab.up({ controlPlanes: { a: h1, b: h2 } });
    await expectMarker(lab.kube.through(h2));
    hostPath = await h1.run("systemctl start pulumi-kubeadm-backup; ls /var/backups/k/* | tail -n 1");
  });

  it("put every Secret under a new key, although the run is killed halfway", async () => {
    await lab.killUp(lab.withCluster({ rotate: { encryptionKey: "1" } }), /\bb: .*write with the new encryption key/);
    await lab.kube.through(h1).do("annotate secret second rewritten=yes");
    expect(await keysInEtcd(h1)).to.have.length(2);
    await eventually("the other API server to read it", () =>
      expectMarker(lab.kube.through(h2), "second").then(() => true),
    );
    await lab.up();
    for (const host of [h1, h2])
      expect(await keysInEtcd(host))
        .to.deep.equal(await keysOn(host))
        .and.match(/^pulumi-encryptionKey-[\w-]+$/);
    await lab.expectSettled("--refresh");
  });

  it("restore a backup from before that, and put it under the new key", async () => {
    const keys = await keysOn(h1);
    await lab.kube.do("delete secret marker");
    await lab.up(lab.withCluster({ restore: { id: "1", from: { hostPath, node: "a" } } }));
    await expectMarker(lab.kube);
    expect([await keysInEtcd(h1), await keysOn(h2)]).to.deep.equal([keys, keys]);
  });

  it("put back a file that was deleted on one control plane", async () => {
    await h2.run(`rm ${OWN_FILE}`);
    await lab.up({}, "--refresh");
    expect(await keysOn(h2)).to.deep.equal(await keysOn(h1));
    await expectMarker(lab.kube.through(h2));
  });

  it("replace the service account key with no pod's token failing, and name the Secret that is voided", async () => {
    const metadata = { name: "robot", annotations: { "kubernetes.io/service-account.name": "default" } };
    await lab.kube.apply({ apiVersion: "v1", kind: "Secret", type: "kubernetes.io/service-account-token", metadata });
    const token = async () => atob(await lab.kube.do("get secret robot -o jsonpath={.data.token}"));
    const statusOf = (bearer: string) =>
      h1.run(`curl -sk -o /dev/null -w '%{http_code}' -H 'Authorization: Bearer ${bearer}' https://127.0.0.1:6443/api`);
    const old = [await eventually("the token", token), await lab.kube.do("create token default --duration 5h")];
    expect(
      await lab.previewed(lab.withCluster({ rotate: { encryptionKey: "1", serviceAccountKey: "1" } }), "--refresh"),
    ).to.include("long-lived tokens were in default/robot");
    const stop = await startCallingFromPod(lab.kube, h3);
    await lab.killUp({}, /\ba: .*sign with the new service account key/);
    expect(await lab.up()).to.include("default/robot");
    expect((await stop()).failures.filter((failure) => failure.endsWith("401"))).to.deep.equal([]);
    expect(await Promise.all([...old, await token()].map(statusOf))).to.deep.equal(["401", "401", "200"]);
    await lab.expectSettled("--refresh");
  });
});
