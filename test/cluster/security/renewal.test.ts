import { X509Certificate } from "node:crypto";
import { expect } from "chai";
import { h1, h2, h3, h4, type LabHost } from "../../lab/host";
import { BUSYBOX_IMAGE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { etcdMembers, scenario } from "../../support/scenario";

scenario("a cluster with short-lived certificates that nobody runs Pulumi on", { hosts: 4 }, (lab) => {
  const controlPlanes = [h1, h2, h3];
  const kubectl = (host: LabHost, command: string) =>
    host.run(`kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://${host.address}:6443 ${command}`);
  const endOf = async (host: LabHost, file: string) =>
    Date.parse(new X509Certificate(await host.run(`cat ${file}`)).validTo);

  it("outlives them, and renews on one control plane at a time", async () => {
    const certificates = { validity: "7m", renewBefore: "4m", autoRenew: true };
    await lab.up({ cluster: { certificates }, controlPlanes: { a: h1, b: h2, c: h3 } });
    // Only the worker's kubelet gets certificates this short. They may leave it 90 s to rotate, which a control plane's kubelet
    // could spend waiting for its own API server to restart.
    await lab.up({
      ...lab.withCluster({ controllerManager: { extraArgs: ["--cluster-signing-duration=10m"] } }),
      workers: { w: { host: h4, kubelet: { serverTLSBootstrap: true } } },
    });
    const serving = () => h4.run("readlink /var/lib/kubelet/pki/kubelet-server-current.pem");
    const first = await serving();
    const end = Math.max(
      ...(await Promise.all(controlPlanes.map((host) => endOf(host, "/etc/kubernetes/pki/apiserver.crt")))),
    );
    await eventually("the first certificates to expire", () => Date.now() > end + 5000, 480);
    await eventually("the kubelet to renew its serving certificate", async () => (await serving()) !== first, 400);

    // New connections show what each server presents and accepts now.
    for (const host of controlPlanes) await host.run("ss -K dport = :2379 or dport = :2380 >/dev/null 2>&1 || true");
    for (const host of controlPlanes) {
      await eventually(`a write through ${host.name}`, () =>
        kubectl(host, `create deployment ${host.name} --image ${BUSYBOX_IMAGE} -- sleep inf`),
      );
      expect(await eventually("etcd", () => etcdMembers(host))).to.have.length(3);
    }
    await eventually("the controllers to start a pod", () => kubectl(h1, "exec deploy/h1 -- echo running"));

    const times = async (host: LabHost) =>
      [
        ...(await host.run("journalctl -u pulumi-kubeadm-renew -o short-unix")).matchAll(
          /^(\S+) .*pulumi-kubeadm-renewal.* (created|deleted)/gm,
        ),
      ].map(([, time, event]) => ({ time: Number(time), event }));
    const turns = (await Promise.all(controlPlanes.map(times))).flat().sort((a, b) => a.time - b.time);
    expect(turns.map(({ event }) => event).join(" ")).to.match(/^(created deleted ?){3,}(created)?$/);
  });

  it("has no drift for a later run, which renews only the kubeconfig", async () => {
    await Promise.all(
      controlPlanes.map((host) =>
        host.run(
          "systemctl stop pulumi-kubeadm-renew.timer; flock /run/pulumi-kubeadm.job.lock true; systemctl start pulumi-kubeadm-renew.timer",
        ),
      ),
    );
    // A worker whose stored date has passed is looked at again, with or without the timer.
    expect((await lab.stack.changes()).filter((change) => !change.includes("WorkerNode"))).to.deep.equal([
      "update Kubeconfig lab",
    ]);
    // With certificates this short, the refresh may meet a renewal that is under way, and then lists what would finish it.
    const isOfRenewal = (line: string) => /it runs with old certificates|is down/.test(line);
    const drift = (await lab.stack.preview("--refresh")).flatMap(({ plan }) =>
      plan.some(isOfRenewal) ? plan.filter((line) => !isOfRenewal(line) && !/^restart (etcd|kube-)/.test(line)) : plan,
    );
    expect(drift).to.deep.equal([]);
    await lab.up(lab.withCluster({ certificates: { validity: "1d", renewBefore: "1h" } }));
    expect(await h1.succeeds("systemctl cat pulumi-kubeadm-renew.timer")).to.equal(false);
    await lab.expectSettled("--refresh");
  });
});

scenario("a cluster whose CA has expired", { hosts: 3 }, (lab) => {
  it("comes back with rotate.ca, and has its data", async () => {
    const after = "exports.caExpiresAt = cluster.caExpiresAt;";
    await lab.up({
      cluster: { certificates: { validity: "150s", caValidity: "150s" } },
      controlPlanes: { a: h1, b: h2 },
      workers: { w: h3 },
      after,
    });
    await writeMarker(lab.kube);
    const { caExpiresAt } = await lab.stack.outputs();
    await eventually("the CA to expire", () => Date.now() > Date.parse(caExpiresAt!) + 20_000, 200);
    await Promise.all([h1, h3].map((host) => host.reboot().then(() => host.booted())));
    expect(await lab.failedUp({})).to.include("Give rotate.ca a new value");
    await lab.up({ cluster: { rotate: { ca: "1" } } });
    await expectMarker(lab.kube);
    await lab.kube.serve("web", on(h3));
    expect(await lab.kube.fetch("web", h2)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });
});
