import { expect } from "chai";
import { h1, h2, h3, h4, h5, type LabHost } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { poolNodes } from "../../support/program";
import { etcdMembers, scenario } from "../../support/scenario";

const unhealthyConditions = [{ type: "Ready", status: "Unknown", timeout: "1s" }];
/** So that a stopped kubelet shows sooner. */
const QUICK = {
  controllerManager: { extraArgs: { "node-monitor-grace-period": "15s", "node-monitor-period": "2s" } },
  nodeDefaults: { kubelet: { nodeLeaseDurationSeconds: 12 } },
};

scenario("health checks", { hosts: 5 }, (lab) => {
  const checked = (healthCheck: object, more = {}) => ({
    pools: { web: { nodes: poolNodes(h4, h5), healthCheck: { unhealthyConditions, ...healthCheck }, ...more } },
  });
  const isRunning = (host: LabHost) => host.succeeds("systemctl is-active kubelet");
  const uidOf = async (host: LabHost) => (await lab.kube.node(host.name)).metadata.uid;
  async function stopKubelets(...hosts: LabHost[]) {
    for (const host of hosts) await host.run("systemctl stop kubelet");
    for (const { name } of hosts) {
      await eventually(`${name} to be silent for its timeout`, async () => {
        const ready = (await lab.kube.node(name)).status.conditions!.find(({ type }) => type === "Ready")!;
        return ready.status === "Unknown" && Date.now() - Date.parse(ready.lastTransitionTime!) > 3000;
      });
    }
  }

  it("only report by default, and leave a stopped kubelet alone", async () => {
    await lab.up({ cluster: QUICK, controlPlanes: { a: h1, b: h2, c: h3 }, ...checked({}) });
    await stopKubelets(h4);
    expect(await lab.up({}, "--refresh")).to.match(/is unhealthy: Ready has been Unknown since/);
    expect(await isRunning(h4)).to.equal(false);
  });

  it("repair nothing while the pool is paused, though a repair was set before", async () => {
    await h4.run("systemctl start kubelet");
    await eventually("h4 to be Ready", async () => (await lab.kube.readiness()).h4);
    await lab.up(checked({ remediation: "restart" }), "--refresh");
    await lab.up(checked({ remediation: "restart" }, { paused: true }));
    await stopKubelets(h4);
    await lab.up({}, "--refresh");
    expect(await isRunning(h4)).to.equal(false);
  });

  it("repair nothing when 2 of 2 are down and the limit is 50%", async () => {
    await lab.up(checked({}));
    await stopKubelets(h5);
    expect(await lab.up(checked({ remediation: "restart", maxUnhealthy: "50%" }), "--refresh")).to.include(
      "2 of 2 are unhealthy and maxUnhealthy is 50%",
    );
    expect([await isRunning(h4), await isRunning(h5)]).to.deep.equal([false, false]);
  });

  it("name the repair in the preview, look again before it, and restart", async () => {
    expect(await lab.previewed(checked({ remediation: "restart" }))).to.include("restarts its containerd and kubelet");
    await h5.run("systemctl start kubelet");
    await eventually("h5 to be Ready", async () => (await lab.kube.readiness()).h5);
    const output = await lab.up();
    expect(output)
      .to.match(/web-h4 .*restart containerd/)
      .and.not.match(/web-h5 .*restart containerd/);
    expect(await lab.kube.readiness()).to.include({ h4: true, h5: true });
    await lab.expectSettled("--refresh");
  });

  it("report a repair that did not help, and do not repeat it", async () => {
    await h4.run(
      "mkdir -p /run/systemd/system/kubelet.service.d; printf '[Service]\\nExecCondition=/bin/false\\n' >/run/systemd/system/kubelet.service.d/broken.conf; systemctl daemon-reload",
    );
    await stopKubelets(h4);
    expect(await lab.up({}, "--refresh")).to.include("is still unhealthy after a restart");
    expect(await lab.up({}, "--refresh"))
      .to.include("A restart did not help")
      .and.not.include("restart containerd");
  });

  it("reboot", async () => {
    const boots = h4.keepPowered();
    await lab.up(checked({ remediation: "reboot" }), "--refresh");
    expect([await boots(), (await lab.kube.readiness()).h4]).to.deep.equal([1, true]);
  });

  it("rejoin a worker, one whose Node is gone, and a control plane", async () => {
    const before = await Promise.all([h2, h4, h5].map(uidOf));
    await stopKubelets(h2, h4);
    await lab.kube.do("delete node h5");
    const controlPlane = { healthCheck: { unhealthyConditions, remediation: "rejoin" } };
    await lab.up({ cluster: { ...QUICK, controlPlane }, ...checked({ remediation: "rejoin" }) }, "--refresh");
    // The control planes' check is new, so that refresh did not judge them.
    await lab.up({}, "--refresh");
    expect((await Promise.all([h2, h4, h5].map(uidOf))).filter((uid) => before.includes(uid))).to.deep.equal([]);
    expect(await etcdMembers(h2)).to.deep.equal(["h1", "h2", "h3"]);
    await lab.kube.serve("web", on(h4));
    expect(await lab.kube.fetch("web", h5)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });
});
