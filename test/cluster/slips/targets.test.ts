import { expect } from "chai";
import { h1, h2, h3, h4 } from "../../lab/host";
import { NETWORK } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { Kube } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { program } from "../../support/program";
import { leftovers, restartedBy, scenario } from "../../support/scenario";
import { DESTROY, Stack, UP } from "../../support/stack";

scenario("slips with names, targets and state", { hosts: 4 }, (lab) => {
  const backup = { directory: "/var/backups/kubernetes", schedule: "yearly" };
  const base = { name: "lab", cluster: { backup }, controlPlanes: { cp: h1 }, workers: { w: h2 } };

  /** Neither the slip nor the plain `up` after it may restart anything, or have a Node register again. */
  async function expectHarmless(slip: () => Promise<unknown>) {
    const nodes = () => lab.kube.do("get nodes -o jsonpath={..uid}{..taints[*].key}");
    const before = await nodes();
    const restarted = await restartedBy([h1, h2], async () => {
      await slip();
      expect(await nodes()).to.equal(before);
      await lab.up();
    });
    expect([restarted, await nodes()]).to.deep.equal([{}, before]);
    expect(await h2.run("ls /etc/cni/net.d")).not.to.equal("");
    await expectMarker(lab.kube);
  }

  before(async () => {
    await lab.up(base);
    await writeMarker(lab.kube);
    await eventually(
      "both DNS pods",
      async () =>
        (await lab.kube.do("get deployment coredns -n kube-system -o jsonpath={.status.readyReplicas}")) === "2",
    );
  });

  it("changes nothing by what a program that throws has left out", () =>
    expectHarmless(async () => {
      const cutShort = program(lab.spec).replace('nodes["w"] =', 'throw new pulumi.RunError("my mistake"); $&');
      expect(await lab.stack.write(cutShort).failedUp()).to.include("my mistake");
    }));

  it("keeps a renamed worker whose new Host fails, with --continue-on-error", () =>
    expectHarmless(async () => {
      const output = await lab
        .edit({ workers: { renamed: { host: h2, ssh: { privateKey: { env: "UNSET_KEY" } } } } })
        .failedUp("--continue-on-error");
      lab.edit(base);
      expect(output)
        .to.include("UNSET_KEY is empty")
        .and.not.match(/TypeError|This is a bug|unexpected unknown/);
    }));

  it("names only the cause when the update of a Host or a node fails, with --continue-on-error", async () => {
    for (const wrong of [{ packages: ["no-such"] }, { kubeletExtraArgs: ["--v=no-such"] }]) {
      const output = await lab.edit({ workers: { w: { host: h2, ...wrong } } }).failedUp("--continue-on-error");
      expect(output)
        .to.include("no-such")
        .and.not.match(/This is a bug|Look for a cycle|check failed/);
    }
    await lab.up(base);
  });

  it("leaves a machine alone when its Host, or any other resource, is replaced by --target-replace", async () => {
    for (const { urn } of (await lab.stack.resources()).reverse().filter(({ urn }) => !urn.endsWith("Host::cp")))
      await expectHarmless(() => lab.stack.up("--target-replace", urn));
  });

  it("or when every resource is replaced at once", () =>
    expectHarmless(async () =>
      lab.stack.up(...(await lab.stack.resources()).flatMap(({ urn }) => ["--replace", urn])),
    ));

  it("does not reset a worker of a running cluster for a destroy that targets its Host", () =>
    expectHarmless(async () => {
      const output = await lab.stack.destroy("--target", await lab.stack.urnOf("Host", "w"), "--target-dependents");
      expect(output).to.match(/w \(.* is reset only if this run goes on to delete its cluster/);
    }));

  it("runs a worker's hooks and drain when it leaves in the edit that renames the cluster", async () => {
    const hooks = { beforeReset: { note: { run: 'echo "$NODE_NAME" >/root/left', on: "controlPlane" } } };
    await lab.up({ workers: { w: h2, leaver: h3 } });
    await lab.up({ workers: { w: h2, leaver: { host: h3, hooks, drain: { deleteEmptyDirData: false } } } });
    await lab.kube.serve("cache", { nodeName: h3.name, volumes: [{ name: "data", emptyDir: {} }] });
    const renamed = { ...base, name: "renamed" };
    expect(await lab.failedUp(renamed)).to.include("deleteEmptyDirData is false");
    await lab.kube.do("delete deployment cache --cascade=foreground");
    await lab.up(renamed);
    expect([await h1.run("cat /root/left"), await leftovers(h3)]).to.deep.equal(["h3", ""]);
  });

  it("converges from a stale state, and leaves the machines that have moved on since", async () => {
    await lab.up({ ...base, workers: { w: h2, gone: h3 } });
    const stale = await lab.stack.exported();
    await lab.up({ name: "later", controlPlanes: { main: h1 }, workers: { web: h2 } });
    await lab.up({ workers: { web: h2, again: h3 } });
    const before = await lab.kube.do("get nodes -o jsonpath={..uid}");
    await lab.stack.import(stale);
    expect(await restartedBy([h1, h2, h3], () => lab.up())).to.deep.equal({});
    expect(await lab.kube.do("get nodes -o jsonpath={..uid}")).to.equal(before);
    await lab.expectSettled("--refresh");
  });

  it("forgets, untouched, a removed node that someone has joined to another cluster", async () => {
    await lab.up({ ...base, workers: { w: h2, taken: h3 } });
    const other = await Stack.create("other");
    const theirs = { cluster: { endpoint: `${h4.address}:6443` }, controlPlanes: { cp: h4 }, cni: false as const };
    await other.write(program(theirs)).up();
    // The patch that the machine still has lets a current kubelet start on the lab's cgroups.
    const onCgroupV1 = "--ignore-preflight-errors=SystemVerification --patches /etc/pulumi-kubeadm/patches";
    await h3.run(`kubeadm reset -f; rm /var/lib/pulumi-kubeadm/node-uid
      ${await h4.run("kubeadm token create --print-join-command")} ${onCgroupV1}`);
    const kubelet = await h3.run("pgrep -x kubelet");
    expect(await lab.up(base)).to.match(/taken \(.* was not reset.*another cluster/);
    expect(await h3.run("test -e /etc/kubernetes/kubelet.conf; pgrep -x kubelet")).to.equal(kubelet);
    expect(await (await Kube.of(other)).readiness()).to.have.keys("h3", "h4");
    expect(await lab.kube.readiness()).to.have.keys("h1", "h2");
    await other.destroy().finally(() => other.remove());
    await h3.kill();
  });

  it("starts no second cluster when one edit renames the cluster and moves its control plane", async () => {
    await expectHarmless(async () => {
      const moved = { name: "second", controlPlanes: { cp: h4 } };
      expect(await lab.failedUp(moved)).to.include("starts no second one");
      await lab.up();
      // With a new name for the node too, only the worker links the two. A second try must not forget that.
      for (let tries = 0; tries < 2; tries++)
        expect(await lab.failedUp({ ...moved, controlPlanes: { other: h4 } })).to.match(
          /w \(.*is in a running cluster/,
        );
      // A rename that was cut short has reached the Host, and the move follows in an edit of its own.
      await lab.edit({ name: "second" }).start(...UP, "--target", await lab.stack.urnOf("Host", "cp")).finished;
      lab.edit({ controlPlanes: { cp: h4 }, workers: {} });
      for (let tries = 0; tries < 2; tries++)
        expect(await lab.stack.failedUp()).to.match(/cp \(.*is in a running cluster/);
      lab.edit(base);
      expect(await h4.succeeds("test -e /etc/kubernetes/pki/ca.key")).to.equal(false);
    });
    expect(await leftovers(h4)).to.equal("");
  });

  it("leaves the only control plane alone when `up --target` gives its Host another address", async () => {
    const address = `${NETWORK}.101`;
    await h1.run(`ip addr add ${address}/32 dev eth0`);
    await expectHarmless(async () =>
      lab.edit({ controlPlanes: { cp: { host: address } } }).up("--target", await lab.stack.urnOf("Host", "cp")),
    );
  });

  it("is destroyed only after a last backup", async () => {
    await h1.run(`rm -rf ${backup.directory}; mkdir -p /var/backups; touch ${backup.directory}`);
    expect(await lab.stack.failure(...DESTROY)).to.match(/last backup[^]*PULUMI_KUBEADM_SKIP_LAST_BACKUP/);
    await expectMarker(lab.kube);
    expect(await h2.succeeds("pgrep -x kubelet")).to.equal(true);
    await h1.run(`rm ${backup.directory}`);
    await lab.stack.destroy();
    expect(await h1.run(`tar -tzf ${backup.directory}/*.tar.gz`)).to.include("etcd.db");
    for (const host of [h1, h2]) expect(await leftovers(host), host.name).to.equal("");
  });
});
