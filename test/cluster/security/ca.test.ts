import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { h1, h2, h3, h4, h5, h6, type LabHost } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { failedControls } from "../../support/benchmark";
import { answerTo, savedKubeconfig } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { etcdMembers, scenario } from "../../support/scenario";
import { startCalling, startCallingFromPod } from "../../support/traffic";

const PKI = "/etc/kubernetes/pki";
const after = 'exports.user = new ClusterUser("reader", { cluster, roles: [{ clusterRole: "view" }] }).kubeconfig;';

scenario("a new CA for 3 + 2", { hosts: 6 }, (lab) => {
  const rotated = (rotate: object) => lab.withCluster({ rotate });
  const cas = async (host: LabHost) =>
    (await host.run(`cat ${PKI}/ca.crt ${PKI}/front-proxy-ca.crt ${PKI}/etcd/ca.crt`)).match(
      /(?<=BEGIN CERTIFICATE-+\n)[^-]+/g,
    )!;
  const published = () =>
    lab.kube.do("get configmap extension-apiserver-authentication -n kube-system -o jsonpath={.data}");

  /** No Service request may fail, and no API server may refuse the pod or be refused by it. */
  async function whileCalled(action: () => Promise<unknown>) {
    const service = await lab.kube.do("get service web -o jsonpath={.spec.clusterIP}");
    await eventually("the Service", () => h1.succeeds(`curl -fs -m 1 http://${service}`));
    const [stopWeb, stopApi] = [
      await startCalling(h1, "web", `http://${service}`, 5),
      await startCallingFromPod(lab.kube, h4),
    ];
    await action();
    const [web, api] = [await stopWeb(), await stopApi()];
    console.log(
      `      Service: ${web.failures.length} of ${web.total} failed. Pod: ${api.failures.length} of ${api.total} failed, longest gap ${api.gapSeconds.toFixed(1)} s.`,
    );
    expect(web.failures).to.deep.equal([]);
    // 60 is curl's code for a certificate that it does not trust.
    expect(api.failures.filter((failure) => / 60\/|401$/.test(failure))).to.deep.equal([]);
    expect(api.failures.length / api.total).to.be.below(0.05);
  }

  async function expectWorking(...workers: LabHost[]) {
    expect(await etcdMembers(h1)).to.have.length(3);
    expect(Object.values(await lab.kube.readiness())).not.to.include(false);
    for (const worker of workers) expect(await lab.kube.fetch("web", worker)).to.equal("hello");
    await lab.expectSettled("--refresh");
  }

  it("is not made for a value that a new cluster has", async () => {
    const cluster = { rotate: { ca: "0" }, certificates: { kubeletServing: true } };
    await lab.up({ cluster, controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4, w2: h5 }, after });
    await lab.kube.serve("web", { replicas: 2 });
    expect(await h1.run(`openssl x509 -noout -subject -in ${PKI}/ca.crt`)).to.equal("subject=CN=kubernetes");
    await lab.expectSettled("--refresh");
  });

  it("replaces all three CAs under traffic, and the old kubeconfigs are refused", async () => {
    const [{ id }, old] = [await lab.stack.outputs(), await cas(h1)];
    const [admin, user] = [await savedKubeconfig(lab.stack), await savedKubeconfig(lab.stack, "user")];
    await h4.run("cp -L /var/lib/kubelet/pki/kubelet-client-current.pem /root/old.pem");
    expect(await lab.previewed(rotated({ ca: "1" }))).to.include(
      "Every kubeconfig and client certificate from before loses access",
    );
    await whileCalled(() => lab.up());
    const now = await cas(h1);
    expect(now)
      .to.have.length(3)
      .and.deep.equal(await cas(h3));
    for (const ca of old) expect(now.join() + (await published())).not.to.include(ca.split("\n").at(-3));
    for (const kube of [admin, user]) expect(await answerTo(kube, "get pods")).to.include("You must be logged in");
    expect(
      await h4.run(`curl -sk -o /dev/null -w '%{http_code}' --cert /root/old.pem https://${h5.address}:10250/pods`),
    ).to.equal("401");
    expect(await answerTo(await savedKubeconfig(lab.stack, "user"), "get pods")).to.include("web-");
    expect((await lab.stack.outputs()).id).to.equal(id);
  });

  it("lets a new node join", async () => {
    await lab.up({ workers: { w1: h4, w2: h5, w3: h6 } });
    await expectWorking(h6);
    await lab.up({ workers: { w1: h4, w2: h5 } });
  });

  it("keeps the API server's chain when kubeadm renews its certificate", async () => {
    await h1.run("kubeadm certs renew apiserver");
    await eventually("the chain", async () => (await h1.run(`grep -c BEGIN ${PKI}/apiserver.crt`)) === "2");
  });

  it("resumes after a kill in each stage, and stops for keepOldCa and for a paused node", async () => {
    const old = await savedKubeconfig(lab.stack);
    await whileCalled(async () => {
      await lab.killUp(rotated({ ca: "2", keepOldCa: true }), /\bb: .*trust the new CAs/);
      await lab.killUp({}, /\bb: .*reissue its certificates/);
      await lab.killUp({}, /\bw1: .*reissue the kubelet's certificates/);
      await lab.up();
      await lab.expectSettled("--refresh");
      const paused = { ...rotated({ ca: "2" }), workers: { w1: h4, w2: { host: h5, paused: true } } };
      expect(await lab.up(paused)).to.match(/STILL ACCEPTS ITS OLD CAS, since w2 is paused/);
      for (const kube of [old, lab.kube]) expect(await answerTo(kube, "get nodes")).to.include("h1");
      await lab.killUp({ workers: { w1: h4, w2: h5 } }, /\bb: .*drop the old CAs/);
      await lab.up();
    });
    expect(await answerTo(old, "get nodes")).to.include("You must be logged in");
    expect(await cas(h2)).to.have.length(3);
    await expectWorking(h5);
  });
});

scenario("a new CA for 1 + 1, with backups", { hosts: 4 }, (lab) => {
  let [before, id] = ["", ""];
  const restored = (name: string, localPath: string) => lab.withCluster({ restore: { id: name, from: { localPath } } });
  const fetchNewestBackup = async (host: LabHost, name: string) => {
    const path = join(lab.stack.dir, name);
    writeFileSync(
      path,
      await host.run("systemctl start pulumi-kubeadm-backup; base64 $(ls /var/backups/k/* | tail -n 1)"),
      "base64",
    );
    return path;
  };

  it("takes a control plane and a worker while both CAs are trusted", async () => {
    await lab.up({
      cluster: { profile: "cis", backup: { directory: "/var/backups/k" } },
      controlPlanes: { a: h1 },
      workers: { w: h3 },
      after,
    });
    expect(await failedControls([h1], [h3])).to.deep.equal([]);
    await writeMarker(lab.kube);
    [before, id] = [await fetchNewestBackup(h1, "before"), (await lab.stack.outputs()).id!];
    await lab.up(lab.withCluster({ rotate: { ca: "1", keepOldCa: true } }));
    await lab.up({ controlPlanes: { b: h2 }, workers: { w: h3, x: h4 } });
    await lab.up(lab.withCluster({ rotate: { ca: "1" } }));
    expect(await h2.run(`cat ${PKI}/apiserver.crt ${PKI}/ca.crt | grep -c BEGIN`)).to.equal("3");
    expect(await lab.kube.readiness()).to.deep.equal({ h2: true, h3: true, h4: true });
    await expectMarker(lab.kube);
  });

  it("restores a backup from before in place, and brings back neither the old CA nor a deleted user", async () => {
    const user = await savedKubeconfig(lab.stack, "user");
    await lab.up({ ...restored("1", before), after: after.replace("reader", "other") });
    await expectMarker(lab.kube);
    expect(await answerTo(user, "get pods")).to.include("Forbidden");
    expect(await answerTo(await savedKubeconfig(lab.stack, "user"), "get services")).to.include("kubernetes");
    const published = await lab.kube.do(
      "get configmap extension-apiserver-authentication -n kube-system -o jsonpath={.data.client-ca-file}",
    );
    expect(published).to.equal(await h2.run(`cat ${PKI}/ca.crt`));
    await lab.expectSettled("--refresh");
  });

  it("refuses that backup for a new machine, and restores a later one there", async () => {
    const later = await fetchNewestBackup(h2, "later");
    await h2.kill();
    const controlPlanes = { c: h1 };
    expect(await lab.failedUp({ ...restored("2", before), controlPlanes })).to.include(
      "the archive is from before rotate.ca",
    );
    await lab.up({ ...restored("2", later), controlPlanes });
    await expectMarker(lab.kube);
    await eventually("every node", async () => Object.values(await lab.kube.readiness()).every(Boolean));
    expect(await failedControls([h1], [h3])).to.deep.equal([]);
    expect((await lab.stack.outputs()).id).to.equal(id);
  });
});
