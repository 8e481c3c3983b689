import { expect } from "chai";
import { h1, h2, h3, h4, type LabHost } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { ETCDCTL, etcdMembers, leftovers, scenario } from "../../support/scenario";
import { DESTROY, type Running, UP } from "../../support/stack";

type Blow = (run: Running) => void | Promise<void>;

const killAll: Blow = (run) => run.kill();
const killCliOnly: Blow = ({ child }) => void child.kill("SIGKILL");
const ctrlC: Blow = ({ child }) => void child.kill("SIGINT");
const cutLink =
  (host: LabHost): Blow =>
  async (run) => {
    await host.disconnect();
    await Promise.race([run.finished, run.printed(/reconnecting|waiting for SSH/).catch(() => undefined)]);
    await host.reconnect();
  };
const cutPower =
  (host: LabHost): Blow =>
  async (run) => {
    await killAll(run);
    await host.reboot();
    await host.booted();
  };

scenario("runs that are interrupted", { hosts: 4 }, (lab) => {
  /** Starts a run, and strikes once it has printed `point` and `moment` holds. */
  async function interrupt(command: string[], point: RegExp, blow: Blow, moment?: () => Promise<boolean>) {
    const run = lab.stack.start(...command);
    await run.printed(point);
    if (moment) await eventually(`the moment after ${point}`, moment);
    expect(run.child.exitCode, `the run should still be going at ${point}`).to.equal(null);
    await blow(run);
    await run.finished;
    await lab.stack.cancel();
  }

  const has = (host: LabHost, file: string) => () => host.succeeds(`test -e ${file}`);
  let id: string;
  async function expectConverged(controlPlanes: LabHost[], workers: LabHost[]) {
    await lab.up();
    const names = (hosts: LabHost[]) => hosts.map(({ name }) => name);
    const all = Object.fromEntries(names([...controlPlanes, ...workers]).map((name) => [name, true]));
    expect((await lab.stack.outputs()).id).to.equal(id);
    expect(await etcdMembers(controlPlanes[0]!)).to.deep.equal(names(controlPlanes));
    expect(await lab.kube.readiness()).to.deep.equal(all);
    expect(await lab.kube.do("get nodes -o jsonpath={..unschedulable}")).to.equal("");
    expect(await lab.kube.do("get configmap marker -o jsonpath={.data.kept}")).to.equal("yes");
    await lab.expectSettled("--refresh");
  }

  it("create: killed in the package install, in a download, and in the image pull", async () => {
    lab.edit({ controlPlanes: { a: h1 }, workers: { w: h4 } });
    await interrupt(UP, /install system packages/, killAll, () => h1.succeeds("pgrep dpkg"));
    await interrupt(UP, /install Kubernetes/, cutPower(h1));
    await interrupt(UP, /Host a .*pull images/, killCliOnly);
  });

  it("create: the power goes during init, and the next run is killed during its init", async () => {
    await interrupt(UP, /kubeadm init/, cutPower(h1), has(h1, "/etc/kubernetes/manifests/etcd.yaml"));
    await interrupt(UP, /kubeadm init/, killAll, has(h1, "/etc/kubernetes/manifests/etcd.yaml"));
    const ca = await h1.run("cat /etc/kubernetes/pki/ca.crt");
    await interrupt(UP, /\bw: kubeadm join/, killAll, has(h4, "/var/lib/pulumi-kubeadm/incomplete"));
    await interrupt(UP, /set up the pod network/, ctrlC);
    await lab.up();
    expect(await h1.run("cat /etc/kubernetes/pki/ca.crt")).to.equal(ca);
    id = (await lab.stack.outputs()).id!;
    await lab.kube.do("create configmap marker --from-literal=kept=yes");
    await expectConverged([h1], [h4]);
  });

  it("join: the power goes while a control plane is a learner", async () => {
    lab.edit({ controlPlanes: { a: h1, b: h2, c: h3 } });
    // The port still takes connections, so the join begins.
    const dropPeerData = (verb: string) =>
      h1.run(
        `for chain in INPUT OUTPUT; do iptables ${verb} $chain -p tcp --dport 2380 --tcp-flags PSH PSH -j DROP; done`,
      );
    await dropPeerData("-A");
    await interrupt(UP, /\bb: kubeadm join/, cutPower(h2), () => h1.succeeds(`${ETCDCTL} member list | grep -q true$`));
    await dropPeerData("-D");
  });

  it("join: killed during one control plane's join, and the link cut during the next", async () => {
    await interrupt(UP, /\bb: kubeadm join/, killAll, has(h2, "/etc/kubernetes/manifests/kube-apiserver.yaml"));
    await interrupt(UP, /\bc: kubeadm join/, cutLink(h3));
    await expectConverged([h1, h2, h3], [h4]);
  });

  it("remove: killed as a control plane is drained, leaves etcd, and is reset", async () => {
    // With nothing to hold it, the drain can end before the kill lands.
    await lab.kube.serve("held", { nodeName: h2.name });
    await lab.kube.budget("held", 1);
    lab.edit({ controlPlanes: { c: h3 } });
    await interrupt(UP, /\bb: .*cannot be evicted/, killAll);
    await lab.kube.do("delete deployment,service,poddisruptionbudget held");
    await interrupt(UP, /\bb: leave etcd/, killCliOnly);
    await interrupt(UP, /\ba: reset/, killAll, has(h1, "/var/lib/pulumi-kubeadm/incomplete"));
    await expectConverged([h3], [h4]);
    for (const host of [h1, h2]) expect(await leftovers(host), host.name).to.equal("");
  });

  it("remove: a drain is killed, and the user changes their mind", async () => {
    await lab.kube.serve("web", on(h4));
    await lab.kube.budget("web", 1);
    lab.edit({ workers: {} });
    await interrupt(UP, /cannot be evicted/, killAll);
    await lab.up({ workers: { w: h4 } }, "--refresh");
    await expectConverged([h3], [h4]);
  });

  it("join: killed, and the user takes the control plane out again", async () => {
    lab.edit({ controlPlanes: { c: h3, d: h1 } });
    await interrupt(UP, /\bd: kubeadm join/, killAll, has(h1, "/var/lib/pulumi-kubeadm/incomplete"));
    lab.edit({ controlPlanes: { c: h3 } });
    await expectConverged([h3], [h4]);
    expect(await leftovers(h1)).to.equal("");
  });

  it("destroy: the power goes during a reset", async () => {
    await interrupt(DESTROY, /\bc: reset and clean up/, cutPower(h3), has(h3, "/var/lib/pulumi-kubeadm/incomplete"));
    await lab.stack.destroy();
    expect(await lab.stack.resources()).to.deep.equal([]);
    for (const host of [h3, h4]) expect(await leftovers(host), host.name).to.equal("");
  });
});
