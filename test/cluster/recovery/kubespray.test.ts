import { runInNewContext } from "node:vm";
import { expect } from "chai";
import { type Bag, pick } from "../../../provider/config/values/objects";
import { h1, h2, h3, h4, h5, LabHost } from "../../lab/host";
import { labSettings, privateKey } from "../../lab/lab";
import { KEY_FILE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { connectPods } from "../../support/by-hand";
import { cli, cliIn } from "../../support/cli";
import { on } from "../../support/kube";
import { buildKubesprayCluster, SCHEDULER_CONFIG } from "../../support/kubespray";
import { expectMarker, writeMarker } from "../../support/marker";
import { commandLine, etcdMembers, restartedBy, scenario, Scenario } from "../../support/scenario";
const versions = ["1.33.4", "1.34.3"];
const backup = { directory: "/var/backups/kubernetes" };

/** The Cluster's arguments as `discover` prints them. */
async function discovered(): Promise<object> {
  const { stdout } = await cli("discover", "-i", KEY_FILE, "-F", "none", `ops@${h1.address}`);
  const [, text] = /new Cluster\("main", (\{[^]*?\n\})\);/.exec(stdout)!;
  const args = runInNewContext(`(${text})`, { config: { requireSecret: privateKey } }) as { etcd: object };
  return JSON.parse(
    JSON.stringify({ ...args, etcd: { ...args.etcd, imageTag: null }, install: { registries: null } }),
  ) as object;
}

const reservations = async (lab: Scenario, { name }: LabHost) => {
  const { kubeletconfig } = JSON.parse(await lab.kube.do(`get --raw /api/v1/nodes/${name}/proxy/configz`)) as {
    kubeletconfig: Bag;
  };
  return pick(kubeletconfig, ["kubeReserved", "systemReserved", "address", "clusterDNS"]);
};

const memberIds = (host: LabHost) =>
  host.run(
    `cd /etc/kubernetes/pki/etcd; etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key member list | cut -d , -f 1`,
  );

scenario("3 + 1 in Kubespray's layout", { hosts: 5, versions }, (lab) => {
  const [controlPlanes, hosts] = [
    [h1, h2, h3],
    [h1, h2, h3, h4],
  ];
  const install = { registries: labSettings().install.registries };
  let [members, reserved]: [string, object] = ["", {}];

  it("is adopted by the program that discover prints, with every process unchanged", async () => {
    await buildKubesprayCluster({ version: "1.33.4", controlPlanes, workers: [h4] });
    const cluster = await discovered();
    expect(cluster).to.deep.include({ etcd: { hostService: true, imageTag: null }, coreDns: false });
    const restarted = await restartedBy(hosts, async () => {
      await lab.up({ cluster, containerd: 1, controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4 }, cni: false });
      await lab.expectSettled("--refresh");
    });
    expect(restarted).to.deep.equal({});
    expect((await cliIn(lab.stack, "status")).output).to.include(": healthy\n");
    await writeMarker(lab.kube);
    [members, reserved] = [await memberIds(h1), await reservations(lab, h4)];
    expect(reserved).to.have.nested.property("kubeReserved.memory", "256Mi");
  });

  it("restarts no control plane that etcd's quorum needs", async () => {
    await h3.run("systemctl stop etcd");
    const output = await lab.failedUp({
      controlPlanes: { a: { host: h1, maintenance: { id: "1", reboot: true } }, b: h2, c: h3 },
    });
    expect(output).to.match(/cannot restart: etcd3 is down, so the rest would lack quorum/);
    await h3.run("systemctl start etcd");
  });

  it("grows by a worker, whose kube-proxy reaches the API", async () => {
    await lab.up({ ...lab.withCluster({ adopt: undefined, install }), workers: { w1: h4, w2: h5 } });
    await connectPods([...hosts, h5]);
    await lab.kube.serve("web", on(h4));
    expect(await lab.kube.fetch("web", h5)).to.equal("hello");
  });

  it("becomes a plain cluster in one edit, although the run is killed, and keeps its members", async () => {
    const edit = lab.withCluster({ etcd: {}, endpoint: undefined, backup });
    await lab.killUp(edit, /\bb: move etcd into a static pod/);
    // Two etcds on one data directory would corrupt it.
    expect((await cliIn(lab.stack, "status")).output)
      .to.include("Cluster")
      .and.not.include("systemctl start etcd");
    await lab.up(edit);
    expect([await memberIds(h1), await etcdMembers(h1)]).to.deep.equal([members, ["h1", "h2", "h3"]]);
    for (const host of controlPlanes)
      expect(await host.succeeds("systemctl is-active etcd || systemctl is-enabled etcd")).to.equal(false);
    expect(await commandLine(h2, "etcd")).to.include("--quota-backend-bytes=4294967296");
    for (const worker of [h4, h5])
      await eventually("the old proxy to end", async () => (await worker.run("ss -ltnH 'sport = :6443'")) === "");
    expect(
      await lab.kube.do("get configmap kubernetes-services-endpoint -n kube-system -o jsonpath={.data}"),
    ).to.include("6444");
    await h2.run("systemctl start pulumi-kubeadm-backup; ls /var/backups/kubernetes/*.tar.gz");
    await expectMarker(lab.kube);
    await lab.expectSettled("--refresh");
  });

  it("is upgraded, with its data and its kubelets' settings", async () => {
    await lab.up(lab.withCluster({ version: "1.34.3", acceptRisks: ["containerd", "pod/default/web"] }));
    expect(new Set((await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}")).split(" "))).to.deep.equal(
      new Set(["v1.34.3"]),
    );
    expect(await reservations(lab, h4)).to.deep.equal(reserved);
    expect(await lab.kube.fetch("web", h5)).to.equal("hello");
    await expectMarker(lab.kube);
    await lab.expectSettled("--refresh");
  });

  it("lets its first control plane go, and takes a new one", async () => {
    await lab.up({ controlPlanes: { b: h2, c: h3 } });
    expect(await h1.run("ls /etc/ssl/etcd/ssl /var/lib/etcd | grep -v : || true")).to.equal("");
    await h1.rebuild();
    await lab.up({ controlPlanes: { b: h2, c: h3, a: { host: h1, files: SCHEDULER_CONFIG } } });
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2", "h3"]);
    await expectMarker(lab.kube.through(h1));
  });
});

scenario(
  "2 + 1 in Kubespray's layout, whose etcd stays a service",
  { hosts: 3, versions: ["1.32.3", "1.33.4"] },
  (lab) => {
    it("is refused untouched by a program that does not say so", async () => {
      await buildKubesprayCluster({ version: "1.32.3", controlPlanes: [h1, h2], workers: [h3] });
      lab.edit({
        cluster: await discovered(),
        containerd: 1,
        controlPlanes: { a: h1, b: h2 },
        workers: { w: h3 },
        cni: false,
      });
      expect(await lab.failedUp(lab.withCluster({ etcd: {} }))).to.include("etcd.hostService is true");
      await lab.up();
      await writeMarker(lab.kube);
    });

    it("loses a control plane together with its member", async () => {
      await lab.up({ controlPlanes: { a: h1 } });
      expect((await memberIds(h1)).split("\n")).to.have.length(1);
      expect(await h2.run("pgrep etcd || ls /var/lib/etcd")).to.equal("");
    });

    it("takes a flag, and its kubelets keep their settings", async () => {
      const before = await reservations(lab, h3);
      const { scheduler } = lab.spec.cluster as { scheduler: { extraArgs: string[] } };
      await lab.up(
        lab.withCluster({
          scheduler: { ...scheduler, extraArgs: [...scheduler.extraArgs, "--v=2"] },
          nodeDefaults: { kubelet: { maxPods: 50 } },
        }),
      );
      expect(await commandLine(h1, "kube-scheduler")).to.include.members(["--v=2", "--bind-address=::"]);
      expect(await reservations(lab, h3)).to.deep.equal(before);
      await lab.expectSettled("--refresh");
    });

    it("is upgraded after a snapshot, and kube-proxy stays on each node's own proxy", async () => {
      await lab.up(lab.withCluster({ version: "1.33.4" }));
      expect(await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}")).to.equal("v1.33.4 v1.33.4");
      expect(await h1.run("ls /var/lib/pulumi-kubeadm/snapshots")).to.equal("etcd-before-1.33.4.db");
      expect(await lab.kube.do("get configmap kube-proxy -n kube-system -o jsonpath={.data}")).to.include(
        "https://127.0.0.1:6443",
      );
      await lab.kube.serve("web", on(h3));
      expect(await lab.kube.fetch("web", h3)).to.equal("hello");
      await expectMarker(lab.kube);
      await lab.expectSettled("--refresh");
    });
  },
);
