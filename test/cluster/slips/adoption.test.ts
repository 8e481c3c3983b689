import { expect } from "chai";
import { h1, h2 } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { buildCluster, prepareHosts } from "../../support/by-hand";
import { restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";

scenario("an adoption that is killed at its last moment", { hosts: 2 }, (lab) => {
  const layout = { version: KUBERNETES, controlPlanes: [h1], workers: [h2] };
  const cluster = { adopt: true, endpoint: `${h1.address}:6443`, install: { registries: null } };

  it("is let go by a destroy, workers too", async () => {
    await prepareHosts(layout);
    await buildCluster(layout);
    lab.edit({ cluster, containerd: 1, controlPlanes: { cp: h1 }, workers: { w: h2 }, cni: false });
    const restarted = await restartedBy([h1, h2], async () => {
      const run = lab.stack.start(...UP);
      await run.printed(/ControlPlaneNode cp created/);
      // The control plane's adoption ends last, and this holds it.
      await h1.run("systemd-run --unit hold flock /run/pulumi-kubeadm.lock sleep 300");
      await eventually("the worker's adoption to end", () =>
        h2.succeeds(`! grep -q '"adoption"' /var/lib/pulumi-kubeadm/record.json`),
      );
      await run.kill();
      await lab.stack.cancel();
      await h1.run("systemctl stop hold");
      await lab.stack.destroy();
    });
    expect(restarted).to.deep.equal({});
    for (const host of [h1, h2]) expect(await host.succeeds("test -e /var/lib/pulumi-kubeadm")).to.equal(false);
  });
});
