import { expect } from "chai";
import { publishCrictl } from "../../lab/build/mirror";
import { h1, h2, h3, h4, type LabHost } from "../../lab/host";
import { BUSYBOX_IMAGE, NETWORK } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { etcdMembers, leftovers, scenario } from "../../support/scenario";

const virtualIp = `${NETWORK}.100`;

scenario("3 + 1 on machines whose port 6443 is taken", { hosts: 4 }, (lab) => {
  const controlPlanes = { a: h1, b: h2, c: h3 };
  const startPod = async (name: string, host: LabHost) => {
    const preStop = { exec: { command: ["sh", "-c", "sleep 2; touch /host/stopped; sync"] } };
    const container = {
      name,
      image: BUSYBOX_IMAGE,
      command: ["sh", "-c", "trap exit TERM; sleep inf & wait"],
      lifecycle: { preStop },
      volumeMounts: [{ name: "host", mountPath: "/host" }],
    };
    const spec = {
      nodeName: host.name,
      containers: [container],
      volumes: [{ name: "host", hostPath: { path: "/root" } }],
    };
    await lab.kube.apply({ apiVersion: "v1", kind: "Pod", metadata: { name, labels: { app: name } }, spec });
    await lab.kube.awaitPods(name, 1);
  };

  it("is built on apiPort, from a saved plan", async () => {
    for (const host of [h1, h2, h3]) await host.run("systemd-run -q systemd-socket-activate -a -l 6443 true");
    const install = { source: { crictlUrl: await publishCrictl() } };
    lab.stack.env.PULUMI_EXPERIMENTAL = "true";
    await lab.previewed(
      { cluster: { apiPort: 7443, install }, controlPlanes, workers: { w: h4 } },
      "--save-plan",
      "plan",
    );
    await lab.up({}, "--plan", "plan");
    expect(lab.stack.read("kubeconfig")).to.include(`https://${h1.address}:7443`);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true, h4: true });
    await lab.expectSettled("--refresh");
    expect(await lab.refused(lab.withCluster({ apiPort: 8443 }))).to.include("apiPort cannot change");
  });

  it("has crictl and etcdctl, which need no flags and take them too", async () => {
    expect(await h4.run("crictl ps 2>&1"))
      .to.include("kube-proxy")
      .and.not.match(/warn/i);
    expect(await h2.run("etcdctl member list | wc -l")).to.equal("3");
    await h2.run("echo -n piped | etcdctl put /note; cd /root; etcdctl snapshot save saved; test -s /root/saved");
    const other = `https://${h3.address}:2379`;
    expect(await h2.run(`etcdctl --endpoints ${other} get /note --print-value-only`)).to.equal("piped");
    expect(await h2.succeeds("etcdctl --cert=/dev/null member list")).to.equal(false);
  });

  it("ends a control plane's pods before it reboots, and leaves none for systemd to kill", async () => {
    await startPod("graceful", h2);
    const stop = h2.keepPowered();
    await h2.run("mkdir -p /var/log/journal; journalctl --flush; systemd-run -q systemctl reboot");
    await eventually("the hook, and the next boot", () =>
      h2.succeeds("test -e /root/stopped; test ! -e /run/pulumi-kubeadm; etcdctl endpoint health"),
    );
    expect(await stop()).to.equal(1);
    expect(await h2.run("journalctl -o cat _PID=1"))
      .to.include("Shutting down")
      .and.not.match(/scope: Stopping timed out/);
    await eventually("the Node", async () => (await lab.kube.through(h2, 7443).readiness()).h2);
  });

  it("moves to a virtual IP on that port, where a control plane leaves and joins", async () => {
    await lab.up({ ...lab.withCluster({ endpoint: { virtualIp } }), controlPlanes });
    expect(lab.stack.read("kubeconfig")).to.include(`https://${virtualIp}:7443`);
    await lab.up({ controlPlanes: { a: h1, b: h2 } });
    expect(await leftovers(h3)).to.equal("");
    await lab.up({ controlPlanes });
    expect(await etcdMembers(h3)).to.deep.equal(["h1", "h2", "h3"]);
  });

  it("evicts a pod that has no controller only with drain.force", async () => {
    await startPod("alone", h4);
    const worker = { host: h4, maintenance: { id: "1", reboot: true } };
    const stop = h4.keepPowered();
    try {
      expect(await lab.failedUp({ workers: { w: worker } })).to.match(/no controller.*default\/alone/);
      expect((await lab.kube.node("h4")).spec.unschedulable).to.equal(undefined);
      await lab.up({ workers: { w: { ...worker, drain: { force: true } } } });
    } finally {
      await stop();
    }
    expect(await lab.kube.pods("-l app=alone")).to.deep.equal([]);
  });
});
