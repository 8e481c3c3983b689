// A cluster's life on the newest Kubernetes, etcd, containerd, Pulumi and Node.js, for every commit.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { PINNED } from "../../../provider/config/container-runtime";
import { imageTagsOf } from "../../../provider/config/image-tags";
import { h1, h2, h3, h4 } from "../../lab/host";
import { CURRENT_PULUMI, KUBERNETES } from "../../lab/releases";
import { REGISTRY } from "../../lab/settings";
import { on } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { code } from "../../support/program";
import { etcdMembers, leftovers, scenario } from "../../support/scenario";
import { DESTROY } from "../../support/stack";
import { PLATFORM, workloadAt } from "../../support/workload";

const directory = '/var/backups/a, "b"';
const ABOUT = 'exports.about = [process.versions.node, require("@pulumi/pulumi/package.json").version].join(" ");';
const OWN_MIRRORS = '[plugins."io.containerd.cri.v1.images".registry]\nconfig_path = "/etc/own-mirrors"\n';

scenario("a cluster on the newest releases", { hosts: 4 }, (lab) => {
  const w = { host: h4, containerdConfig: '[metrics]\naddress = "127.0.0.1:1338"\n' };
  const workload = () => join(lab.stack.dir, "workload");

  it("starts three control planes and a worker", async () => {
    await h4.write("/etc/containerd/config.toml", OWN_MIRRORS);
    await h4.write("/etc/own-mirrors/own.test/hosts.toml", `[host."http://${REGISTRY}"]\n`);
    const output = await lab.up({
      cluster: { backup: { directory, schedule: "yearly" } },
      controlPlanes: { a: h1, b: h2, c: h3 },
      workers: { w },
      before: PLATFORM,
      after: ABOUT + workloadAt(workload()),
    });
    expect(output).not.to.include("is not supported with");
    await writeMarker(lab.kube);
    await lab.kube.serve("web", on(h4));
    expect(await lab.kube.fetch("web", h2)).to.equal("hello");
  });

  it("runs the releases that it is meant to test", async () => {
    const { nodeInfo } = (await lab.kube.get<{ status: { nodeInfo: object } }>("node h1")).status;
    expect(nodeInfo).to.include({
      kubeletVersion: `v${KUBERNETES}`,
      containerRuntimeVersion: `containerd://${PINNED.containerd}`,
    });
    expect(await h1.run("runc --version; /opt/cni/bin/bridge 2>&1"))
      .to.include(`runc version ${PINNED.runc}`)
      .and.include(`v${PINNED.cniPlugins}`);
    expect(await h1.run("curl -s 127.0.0.1:2381/metrics | grep ^etcd_server_version")).to.include(
      `"${imageTagsOf(KUBERNETES).etcd.split("-")[0]}"`,
    );
    expect((await lab.stack.run("version")).stdout).to.include(CURRENT_PULUMI.engine);
    expect((await lab.stack.outputs()).about).to.match(
      new RegExp(`^${CURRENT_PULUMI.nodejs}\\S+ ${CURRENT_PULUMI.sdk}$`),
    );
  });

  it("gives containerd its [metrics], and keeps the machine's own mirrors", async () => {
    expect(await h4.run("curl -fsS 127.0.0.1:1338/v1/metrics")).to.include("containerd_");
    const containers = [{ name: "own", image: "own.test/busybox:1", command: ["sleep", "inf"] }];
    const metadata = { name: "own", labels: { app: "own" } };
    await lab.kube.apply({ apiVersion: "v1", kind: "Pod", metadata, spec: { ...on(h4), containers } });
    await lab.kube.awaitPods("own", 1);
    await lab.kube.do("delete pod own --grace-period=1 --wait=false");
  });

  it("shows no change in a refresh, with or without the program", async () => {
    await lab.expectSettled("--refresh");
    const output = await lab.stack.up("--refresh", "--run-program", "--expect-no-changes");
    // While a row says "refreshing", the engine compares the stored inputs with ones that no provider has checked yet.
    expect(output.replace(/.* refreshing .*/g, "")).not.to.include("[diff:");
  });

  it("names only the real cause when a Host's update fails", async () => {
    const controlPlanes = { ...lab.spec.controlPlanes, a: { host: h1, packages: ["no-such-package"] } };
    const good = lab.spec;
    for (const flags of [[], ["--continue-on-error"]])
      expect(await lab.edit({ controlPlanes }).failedUp(...flags))
        .to.include("no-such-package")
        .and.not.match(/This is a bug|Look for a cycle/);
    await lab.up(good);
  });

  it("leaves an excluded node for the next run", async () => {
    const labels = () => lab.kube.do("get node h4 -o jsonpath={.metadata.labels.tier}");
    await lab.up(
      { workers: { w: { ...w, labels: { tier: "web" } } } },
      "--exclude",
      await lab.stack.urnOf("WorkerNode", "w"),
    );
    expect(await labels()).to.equal("");
    await lab.up();
    expect(await labels()).to.equal("web");
  });

  it("removes a control plane, and joins it again", async () => {
    await lab.up({ controlPlanes: { b: h2, c: h3 } });
    expect([await etcdMembers(h2), await leftovers(h1)]).to.deep.equal([["h2", "h3"], ""]);
    await lab.up({ controlPlanes: { b: h2, c: h3, d: h1 } });
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2", "h3"]);
  });

  it("restores a backup", async () => {
    const hostPath = await h2.run(`systemctl start pulumi-kubeadm-backup; ls '${directory}'/*-h2-*.tar.gz | tail -n 1`);
    await lab.kube.do("delete secret marker");
    await lab.up(lab.withCluster({ restore: { id: "first", from: { hostPath } } }));
    await expectMarker(lab.kube);
    await lab.expectSettled("--refresh");
  });

  it("loses nothing to a destroy without a preview while a node is paused", async () => {
    await lab.up({ workers: { w: { ...w, paused: true } } });
    const before = await lab.stack.resources();
    expect(await lab.stack.failure(...DESTROY)).to.include("protect");
    expect(existsSync(workload())).to.equal(true);
    expect(await lab.stack.resources()).to.have.length(before.length);
    await lab.up({ workers: { w } });
  });

  it("is destroyed with its program, and says of no machine that it was not reset", async () => {
    // With this, Pulumi deletes the worker's Host ahead of the Cluster.
    const before = `${PLATFORM} const link = (name, dependsOn) => new pulumi.dynamic.Resource({ create: async () => ({ id: "1" }) }, name, {}, { dependsOn });
      const machine = link("machine", link("subnet", link("network", [])));`;
    await lab.up({ before, workers: { w: { ...w, opts: { dependsOn: code("machine") } } } });
    expect(await lab.stack.destroy("--run-program")).not.to.include("was not reset");
    for (const host of [h1, h2, h3, h4]) expect(await leftovers(host), host.name).to.equal("");
    expect(existsSync(workload())).to.equal(false);
  });
});
