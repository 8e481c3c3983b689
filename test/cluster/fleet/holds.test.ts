import { expect } from "chai";
import { h1, h2, h3, h4 } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { poolNodes } from "../../support/program";
import { restartedBy, scenario } from "../../support/scenario";
import { DESTROY, UP } from "../../support/stack";

const [OLD, NEW] = [PREVIOUS_KUBERNETES, KUBERNETES];

scenario("pausing and maintenance", { hosts: 4, versions: [OLD, NEW] }, (lab) => {
  const versions = async () => (await lab.kube.nodes()).map(({ status }) => status.nodeInfo!.kubeletVersion.slice(1));
  const pool = (more = {}, hosts = [h2, h3]) => ({ pools: { web: { nodes: poolNodes(...hosts), ...more } } });
  const maintained = (maintenance: object) => ({ cluster: { nodeDefaults: { maintenance } } });
  const runs = (host: typeof h1) => host.run("cat /root/runs 2>/dev/null || true");
  const run = 'echo "$MAINTENANCE_ID" >>/root/runs';

  it("holds a change that is made in the edit that pauses the cluster", async () => {
    await lab.up({ controlPlanes: { cp: h1 }, ...pool({ version: OLD }) });
    const cluster = {
      paused: true,
      scheduler: { extraArgs: ["--v=3"] },
      nodeDefaults: { hostAliases: { held: "192.0.2.9" } },
    };
    expect(await lab.previewed({ cluster })).to.include("It is paused, so this is held: restart kube-scheduler");
    expect(await restartedBy([h1, h2, h3], () => lab.up())).to.deep.equal({});
    expect(await h2.run("cat /etc/hosts")).not.to.include("held");
    await lab.expectSettled("--refresh");
    expect(await restartedBy([h1, h2, h3], () => lab.up({ cluster: { ...cluster, paused: false } }))).to.deep.equal({
      h1: ["kube-scheduler"],
    });
    expect(await h2.run("cat /etc/hosts")).to.include("held");
    await lab.up({ cluster: {} });
  });

  it("refuses to remove a node in the edit that pauses its pool", async () => {
    expect(await lab.refused(pool({ version: OLD, paused: true }, [h2]))).to.include(
      '"web-h3" is paused, so it cannot be removed',
    );
  });

  it("holds a paused pool's upgrade and its new node, and fixes no drift there", async () => {
    await h2.run("echo '# edited' >>/etc/pulumi-kubeadm/haproxy.cfg");
    const output = await lab.up(pool({ paused: true }, [h2, h3, h4]), "--refresh");
    expect(output).to.match(/held: drain; upgrade kubelet to 1\.34\.3/);
    expect(await versions()).to.deep.equal([NEW, OLD, OLD]);
    expect(await h2.run("cat /etc/pulumi-kubeadm/haproxy.cfg")).to.include("edited");
    expect(await h4.succeeds("command -v containerd")).to.equal(false);
  });

  it("refuses to delete that pool, or the cluster around it", async () => {
    const resources = (await lab.stack.resources()).length;
    expect(await lab.failedUp({ pools: {} })).to.include("is paused, so it cannot be removed");
    for (const args of [["destroy", "--yes"], DESTROY])
      expect(await lab.stack.failure(...args)).to.match(/Fleet::lab[^]*protect/);
    expect(await lab.refused({ controlPlanes: { other: { host: "192.0.2.1" } } })).to.match(
      /"cp" cannot leave while "web-h2" is paused/,
    );
    await lab.up();
    expect(await lab.stack.resources()).to.have.length(resources);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true });
  });

  it("applies all that once it is unpaused", async () => {
    await lab.up(pool({}, [h2, h3, h4]));
    expect(await versions()).to.deep.equal([NEW, NEW, NEW, NEW]);
    await lab.expectSettled("--refresh");
  });

  it("stops a maintenance at the first failure, and leaves that node cordoned", async () => {
    const output = await lab.failedUp(
      pool({ maintenance: { id: "bad", run: `${run}; echo no such package; false` } }, [h2, h3, h4]),
    );
    expect(output).to.match(/cannot run the maintenance script: no such package/);
    expect((await Promise.all([h2, h3, h4].map(runs))).sort()).to.deep.equal(["", "", "bad"]);
    expect((await lab.kube.nodes()).filter(({ spec }) => spec.unschedulable)).to.have.length(1);
    await lab.up(pool());
    for (const host of [h2, h3]) await host.run("rm -f /root/runs");
  });

  it("reboots each node that was there exactly once, also when the run is killed", async () => {
    const counters = [h1, h2, h3, h4].map((host) => host.keepPowered());
    await h4.run("rm -f /root/runs");
    const edited = lab.edit({ ...maintained({ id: "2026-12", run, reboot: true }), ...pool({}, [h2, h3, h4]) });
    expect(
      (await edited.preview()).find(({ name, kind }) => name === "web-h2" && kind === "WorkerNode")?.plan,
    ).to.include.members(["drain", "run the maintenance script", "reboot", "uncordon"]);
    const running = edited.start(...UP);
    await running.printed(/\bweb-h[23]: reboot/);
    await running.kill();
    await lab.stack.cancel();
    await lab.up();
    expect(await Promise.all(counters.map((count) => count()))).to.deep.equal([1, 1, 1, 0]);
    expect(await Promise.all([h1, h2, h3, h4].map(runs))).to.deep.equal(["2026-12", "2026-12", "2026-12", ""]);
    expect((await lab.kube.nodes()).filter(({ spec }) => spec.unschedulable)).to.deep.equal([]);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true, h4: true });
    await lab.expectSettled("--refresh");
  });
});
