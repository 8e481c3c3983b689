import { expect } from "chai";
import { readiness } from "../../../provider/plan/objects";
import { h1, h2, h3, h4, h5, h6 } from "../../lab/host";
import { labSettings } from "../../lab/lab";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { etcdMembers, leftovers, reachesApi, runningProcesses, scenario } from "../../support/scenario";
import { DESTROY } from "../../support/stack";

scenario("machines that die, behind the default endpoint", { hosts: 6 }, (lab) => {
  const controlPlanes = { a: h1, b: h2, c: h3 };
  const workers = { w1: h4, w2: h5 };

  it("builds 3 + 2 from nothing", async () => {
    await lab.up({ controlPlanes, workers });
    expect(await etcdMembers(h2)).to.deep.equal(["h1", "h2", "h3"]);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true, h4: true, h5: true });
    expect(await lab.kube.do("get secrets -n kube-system -o name")).not.to.include("kubeadm-certs");
    await lab.kube.do("create configmap marker --from-literal=kept=yes");
    await lab.expectSettled("--refresh");
  });

  it("keeps its workers Ready when the machine that ran init is killed", async () => {
    const kube = lab.kube.through(h2);
    const conditions = async () =>
      (await kube.nodes()).slice(1).map((node) => ({ ...readiness(node), lastHeartbeatTime: "" }));
    const before = await conditions();
    await h1.kill();
    await Promise.all([h4, h5].map(reachesApi));
    await eventually("h1 to be NotReady", async () => !(await kube.readiness()).h1);
    expect(await conditions()).to.deep.equal(before);
  });

  it("refuses to remove a healthy member while another is down, and changes nothing", async () => {
    const snapshot = () =>
      Promise.all([
        runningProcesses(h3),
        etcdMembers(h2),
        h4.run("cat /etc/pulumi-kubeadm/haproxy.cfg"),
        lab.kube.through(h2).do("get node h3 -o jsonpath={.spec}"),
      ]);
    const before = await snapshot();
    expect(await lab.failedUp({ controlPlanes: { a: h1, b: h2 } })).to.include(
      "h3: cannot leave etcd: h1 is down, so the rest would lack quorum",
    );
    expect(await snapshot()).to.deep.equal(before);
    await lab.expectSettled();
  });

  it("applies other changes meanwhile, and keeps the dead machine's pending", async () => {
    const labels = { checked: "yes" };
    const output = await lab.up({
      controlPlanes: { ...controlPlanes, a: { host: h1, labels } },
      workers: { ...workers, w1: { host: h4, labels } },
    });
    expect(output).to.match(/a \(.*\) is down \(.*\), so its changes wait/);
    expect((await lab.kube.through(h2).node("h4")).metadata.labels).to.include(labels);
    expect(await lab.stack.changes("--refresh")).to.deep.equal(["update ControlPlaneNode a"]);
  });

  it("does not restart containerd on the control planes that hold quorum", async () => {
    const containerds = () => Promise.all([h2, h3].map((host) => host.run("systemctl show -p MainPID containerd")));
    const before = await containerds();
    const containerdConfig = `${labSettings().install.containerdConfig}max_container_log_line_size = 20000\n`;
    expect(await lab.failedUp(lab.withCluster({ install: { containerdConfig } }))).to.include(
      "cannot restart: h1 is down, so the rest would lack quorum",
    );
    expect(await containerds()).to.deep.equal(before);
  });

  it("replaces the dead machine in one `up`", async () => {
    const output = await lab.up({ controlPlanes: { ...controlPlanes, a: h6 } });
    expect(output).to.match(/is down, so it was removed.*clean\.sh/);
    expect(await etcdMembers(h6)).to.deep.equal(["h2", "h3", "h6"]);
    expect(await lab.kube.readiness()).to.deep.equal({ h2: true, h3: true, h4: true, h5: true, h6: true });
    expect(await lab.kube.do("get configmap marker -o jsonpath={.data.kept}")).to.equal("yes");
    expect(await h4.run("cat /etc/pulumi-kubeadm/haproxy.cfg"))
      .to.include(h6.address)
      .and.not.include(h1.address);
    await lab.expectSettled("--refresh");
  });

  it("is not harmed when that machine comes back, and can clean it as the warning says", async () => {
    await h1.boot();
    await eventually("its kubelet to be held back", () =>
      h1.succeeds("journalctl -b -u kubelet | grep -q 'Node was deleted'"),
    );
    expect(await h1.succeeds("pgrep 'kubelet|etcd'")).to.equal(false);
    expect(await lab.kube.readiness()).not.to.have.property("h1");
    await h1.run("sh /etc/pulumi-kubeadm/clean.sh");
    expect(await leftovers(h1)).to.equal("");
  });

  it("refuses to drop a worker that runs and does not answer SSH", async () => {
    await h5.run("systemctl stop ssh");
    expect(await lab.failedUp({ workers: { w1: lab.spec.workers!.w1! } })).to.match(
      /w2 .*(cannot be removed|SSH does not answer)/,
    );
    await h5.run("systemctl start ssh");
    await lab.up();
    expect(await lab.kube.readiness()).to.include({ h5: true });
  });

  it("removes a worker that has only just died, and runs the hooks that still can", async () => {
    const hooks = {
      afterDrain: {
        there: { run: "touch /root/hook" },
        here: { run: "echo $NODE_NAME >/run/gone", on: "controlPlane" },
      },
    };
    await lab.up({ workers: { w1: h4, w2: { host: h5, hooks } } });
    await h5.kill();
    expect(await lab.up({ workers: { w1: h4 } })).to.include('skipped the afterDrain hook "there"');
    expect(await lab.kube.readiness()).to.have.keys("h2", "h3", "h4", "h6");
    expect(await Promise.all([h2, h3, h6].map((host) => host.run("cat /run/gone || true")))).to.include("h5");
  });

  it("stops at a rebuilt control plane's new host key, and takes the machine back under a new instanceId", async () => {
    await h2.rebuild();
    expect(await lab.stack.failedUp("--refresh")).to.match(/the host key has changed[^]*instanceId/);
    await lab.up({ controlPlanes: { a: h6, b: { host: h2, instanceId: "second" }, c: h3 } });
    expect(await etcdMembers(h2)).to.deep.equal(["h2", "h3", "h6"]);
    expect(await lab.kube.readiness()).to.deep.equal({ h2: true, h3: true, h4: true, h6: true });
    await lab.expectSettled("--refresh");
  });

  it("notices on refresh a worker that was rebuilt with its host key", async () => {
    const { uid } = (await lab.kube.node("h4")).metadata;
    await h4.rebuild({ keepHostKey: true });
    await lab.up({}, "--refresh");
    expect((await lab.kube.node("h4")).metadata.uid).not.to.equal(uid);
    await lab.kube.serve("web", on(h4));
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("is destroyed past an unreachable host only when told to forget it", async () => {
    await h3.kill();
    expect(await lab.stack.failure(...DESTROY)).to.match(
      /c \(.*cannot be reset[^]*PULUMI_KUBEADM_FORGET_UNREACHABLE=1/,
    );
    lab.stack.env.PULUMI_KUBEADM_FORGET_UNREACHABLE = "1";
    await lab.stack.destroy();
    expect(await lab.stack.resources()).to.deep.equal([]);
    for (const host of [h2, h4, h6]) expect(await leftovers(host), host.name).to.equal("");
  });
});
