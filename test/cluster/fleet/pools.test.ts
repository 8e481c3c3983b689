import { expect } from "chai";
import { h1, h2, h3, h4, h5, h6, type LabHost } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { startCloud } from "../../support/cloud";
import { code } from "../../support/program";
import { leftovers, restartedBy, scenario } from "../../support/scenario";

/** The most that were in their last change at one moment, by each machine's journal. */
async function mostAtOnce(hosts: LabHost[]) {
  const journal =
    "journalctl -u pulumi-kubeadm-job-change -o short-unix | grep -E 'Started|Deactivated' | tail -n 2 | cut -d ' ' -f 1";
  const spans = await Promise.all(hosts.map(async (host) => (await host.run(journal)).split("\n").map(Number)));
  return Math.max(
    ...spans.map(([moment]) => spans.filter(([start, end]) => start! <= moment! && moment! < end!).length),
  );
}

scenario("a pool that makes its machines", { hosts: 1 }, (lab) => {
  const machine = code(`({ name, index, version, spec }) => {
    const made = vm(name, { number: index + 2, version, spec });
    return { host: made.address, instanceId: made.id };
  }`);
  const withPool = (replicas: number, more = {}) => ({
    pools: { web: { replicas, machine, maxUnavailable: 2, machineSpec: { size: "large" }, ...more } },
  });
  const status = async () => (await lab.stack.outputs()).web;
  const deleted: Record<string, unknown> = {};

  it("starts with 2, and hands each the merged machineSpec", async () => {
    const before = await startCloud(async (host) => {
      deleted[host.name] = { hasNode: host.name in (await lab.kube.readiness()), leftovers: await leftovers(host) };
    });
    const cluster = { nodeDefaults: { machineSpec: { size: "small", disk: 80 } } };
    await lab.up({ before, cluster, controlPlanes: { cp: h1 }, ...withPool(2) });
    expect(await status()).to.deep.equal({ replicas: 2, readyReplicas: 2, ready: true, providerIds: [] });
    const { deployment } = JSON.parse(await lab.stack.exported()) as {
      deployment: { resources: { id?: string; inputs: object }[] };
    };
    expect(deployment.resources.find(({ id }) => id === "vm-3")?.inputs).to.deep.include({
      version: KUBERNETES,
      spec: { size: "large", disk: 80 },
    });
  });

  it("grows to 5, and touches only the new ones", async () => {
    expect((await lab.edit(withPool(5)).changes()).filter((change) => !change.startsWith("create"))).to.deep.equal([
      "update CniConfig pods",
      "update PoolStatus web",
    ]);
    expect(await restartedBy([h1, h2, h3], () => lab.up())).to.deep.equal({});
    expect(await status()).to.include({ replicas: 5, readyReplicas: 5, ready: true });
  });

  it("restarts two kubelets at a time, and finishes with --parallel 1 too", async () => {
    const workers = [h2, h3, h4, h5, h6];
    await lab.up(withPool(5, { kubelet: { maxPods: 50 } }));
    expect(await mostAtOnce(workers)).to.equal(2);
    await lab.up(withPool(5, { kubelet: { maxPods: 51 } }), "--parallel=1");
    for (const host of workers)
      expect(await host.run("grep maxPods /var/lib/kubelet/config.yaml")).to.equal("maxPods: 51");
  });

  it("shrinks to 3, and has each node out of the cluster before its machine goes", async () => {
    await lab.kube.serve("web", { replicas: 5 });
    expect(await restartedBy([h1], () => lab.up(withPool(3, { kubelet: { maxPods: 51 } })))).to.deep.equal({});
    const clean = { hasNode: false, leftovers: "" };
    expect(deleted).to.deep.equal({ h5: clean, h6: clean });
    expect(await status()).to.include({ replicas: 3, readyReplicas: 3 });
    await lab.kube.awaitPods("web", 5);
    await lab.expectSettled("--refresh");
  });

  it("takes in a WorkerNode without disturbing it, and changes pools in their order", async () => {
    await h5.create();
    await lab.up({ workers: { lone: h5 } });
    const { uid } = (await lab.kube.node("h5")).metadata;
    const db = { nodes: { a: { host: h5.address } }, after: [code("web")] };
    expect(await restartedBy([h5], () => lab.up({ workers: {}, pools: { ...lab.spec.pools, db } }))).to.deep.equal({});
    expect((await lab.kube.node("h5")).metadata).to.include({ uid });
    const output = await lab.up({ cluster: { nodeDefaults: { labels: { order: "kept" } } } });
    expect(output.lastIndexOf("WorkerNode web-")).to.be.within(0, output.indexOf("WorkerNode db-a"));
  });

  it("counts a node that is down against the budget, and says so in its outputs", async () => {
    await h4.kill();
    await lab.kube.do("wait node/h4 --for=condition=Ready=Unknown --timeout=120s --request-timeout=0");
    await lab.stack.run("refresh", "--yes", "--skip-preview");
    const cluster = { ...lab.spec.cluster, timeouts: { retry: "10s" } };
    const pools = { ...lab.spec.pools, ...withPool(3, { maxUnavailable: 1, kubelet: { maxPods: 52 } }).pools };
    expect((await lab.stack.resources()).find(({ urn }) => urn.endsWith("PoolStatus::web"))?.outputs).to.include({
      readyReplicas: 2,
      ready: false,
    });
    expect(await lab.failedUp({ cluster, pools })).to.include(
      "maxUnavailable is 1, and these workers are out of service already: h4",
    );
    expect(await h2.run("grep maxPods /var/lib/kubelet/config.yaml")).to.equal("maxPods: 51");
  });
});
