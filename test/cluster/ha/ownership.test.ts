import { expect } from "chai";
import { h1, h2, h3 } from "../../lab/host";
import { NETWORK } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { code, program } from "../../support/program";
import { leftovers, runningProcesses, scenario } from "../../support/scenario";
import { DESTROY, Stack, UP } from "../../support/stack";

scenario("who owns a machine", { hosts: 3 }, (lab) => {
  const snapshot = async () => [
    await runningProcesses(h1),
    await runningProcesses(h2),
    await lab.kube.do("get nodes -o jsonpath={..uid}"),
    await h2.run("ip route"),
  ];
  const record = () => h2.run("cat /var/lib/pulumi-kubeadm/record.json");
  let untouched: string[];

  it("starts as 1 + 1", async () => {
    await lab.up({ controlPlanes: { cp: h1 }, workers: { w: h2 } });
    await eventually(
      "both DNS pods",
      async () =>
        (await lab.kube.do("get deployment coredns -n kube-system -o jsonpath={.status.readyReplicas}")) === "2",
    );
    untouched = await snapshot();
  });

  it("resets and rejoins nothing when nodes are renamed", async () => {
    await lab.up({ controlPlanes: { main: h1 }, workers: { web: h2 } });
    expect(await snapshot()).to.deep.equal(untouched);
    await lab.expectSettled("--refresh");
  });

  it("nor when they move under another parent, with or without an alias", async () => {
    const before = 'const group = new pulumi.ComponentResource("test:index:Group", "group");';
    const aliased = { parent: code("group"), aliases: [{ parent: code("pulumi.rootStackResource") }] };
    expect(await lab.edit({ before, workers: { web: { host: h2, opts: aliased } } }).changes()).to.deep.equal([]);
    const opts = { parent: code("cluster"), dependsOn: [code("cluster")] };
    await lab.up({
      controlPlanes: { main: { host: h1, opts } },
      workers: { web: { host: h2, opts: { parent: code("group") } } },
    });
    expect(await snapshot()).to.deep.equal(untouched);
    await lab.expectSettled("--refresh");
  });

  it("nor when the cluster and its network are renamed", async () => {
    await lab.up({ name: "renamed", cni: false, after: 'new CniConfig("network", { cluster, plugin: "bridge" });' });
    expect(await snapshot()).to.deep.equal(untouched);
    await lab.expectSettled("--refresh");
  });

  it("nor when a machine gets a new address and loses the old one", async () => {
    const [old, next] = [`${NETWORK}.101`, `${NETWORK}.102`];
    await h2.run(`ip addr add ${old}/32 dev eth0`);
    await lab.up({ workers: { web: { host: old } } });
    await h2.run(`ip addr add ${next}/32 dev eth0; ip addr del ${old}/32 dev eth0`);
    await lab.up({ workers: { web: { host: next } } });
    await lab.up({ workers: { web: h2 } });
    expect(await snapshot()).to.deep.equal(untouched);
  });

  it("refuses a machine of another stack, untouched", async () => {
    const before = await record();
    const other = (await Stack.create("other")).write(program({ controlPlanes: { cp: h2 } }));
    expect(await other.failedUp()).to.include(
      'it belongs to the cluster "renamed" of the stack organization/test/test',
    );
    await other.destroy();
    other.remove();
    expect([await record(), await snapshot()]).to.deep.equal([before, untouched]);
  });

  it("refuses a machine of another role or cluster, untouched", async () => {
    const before = await record();
    const { controlPlanes } = lab.spec;
    expect(await lab.failedUp({ controlPlanes: { ...controlPlanes, promoted: h2 }, workers: {} })).to.include(
      "it is a WorkerNode",
    );
    const second = program({ name: "second", controlPlanes: { other: h2 }, cni: false });
    expect(await lab.failedUp({ workers: {}, after: `${lab.spec.after} { ${second} }` })).to.include(
      'it belongs to the cluster "renamed"',
    );
    expect([await record(), await snapshot()]).to.deep.equal([before, untouched]);
  });

  it("refuses two machines with one name, naming both", async () => {
    const output = await lab.failedUp({ workers: { ...lab.spec.workers, twin: { host: h3, nodeName: "h2" } } });
    expect(output).to.include("would both be the Node h2").and.include(h2.address).and.include(h3.address);
    await lab.up();
    expect(await leftovers(h3)).to.equal("");
  });

  it("lets only one of two runs that reach a host have it", async () => {
    const stacks = await Promise.all(
      ["one", "two"].map(async (name) =>
        (await Stack.create(name)).write(program({ controlPlanes: { cp: h3 }, cni: false })),
      ),
    );
    const results = await Promise.all(stacks.map((stack) => stack.start(...UP).finished));
    expect(results.map((result) => result.code === 0)).to.have.members([true, false]);
    expect(results.find((result) => result.code !== 0)!.output).to.include("it belongs to the cluster");
    for (const stack of stacks) await stack.destroy().finally(() => stack.remove());
  });

  it("keeps a protected node and a protected cluster", async () => {
    await lab.up({ workers: { web: { host: h2, opts: { protect: true } } } });
    expect(await lab.failedUp({ workers: {} })).to.match(/protect/);
    await lab.up({ workers: { web: h2 }, clusterOpts: { protect: true } });
    expect(await lab.stack.failure(...DESTROY)).to.match(/protect/);
    expect((await lab.stack.resources()).filter(({ type }) => !type.endsWith("Fleet"))).to.have.length(7);
    expect((await snapshot()).slice(2)).to.deep.equal(untouched.slice(2));
  });

  it("removes a node for good although an earlier name of it was retained", async () => {
    await lab.up({ workers: { web: h2, first: { host: h3, opts: { retainOnDelete: true } } }, clusterOpts: {} });
    await lab.up({ workers: { web: h2, second: h3 } });
    await lab.up({ workers: { web: h2 } });
    expect(await leftovers(h3)).to.equal("");
  });

  it("leaves a retained node, and then a retained cluster, running", async () => {
    await lab.up({
      workers: { web: { host: h2, opts: { retainOnDelete: true } } },
      clusterOpts: { retainOnDelete: true },
    });
    await lab.up({ workers: {} });
    await lab.stack.destroy();
    expect(await lab.stack.resources()).to.deep.equal([]);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true });
    expect(await h2.run("ip route")).to.equal(untouched[3]);
  });
});
