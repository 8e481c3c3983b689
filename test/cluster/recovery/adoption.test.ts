import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import ts from "typescript";
import { h1, h2, h3, h4, h5, h6, type LabHost } from "../../lab/host";
import { privateKey } from "../../lab/lab";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { KEY_FILE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { buildCluster, connectPods, prepareHosts } from "../../support/by-hand";
import { cli } from "../../support/cli";
import { Kube, on } from "../../support/kube";
import { commandLine, etcdMembers, leftovers, restartedBy, type Scenario, scenario } from "../../support/scenario";
import { Stack } from "../../support/stack";

const ownFiles = (host: LabHost) => host.run("ls -d /var/lib/pulumi-kubeadm /etc/pulumi-kubeadm 2>/dev/null || true");

async function expectAdopted(lab: Scenario, hosts: LabHost[], adopt: () => Promise<unknown>) {
  expect(await restartedBy(hosts, adopt)).to.deep.equal({});
  await lab.expectSettled();
  await lab.expectSettled("--refresh");
}

scenario(
  "adopting 1 + 1 that was built and edited by hand",
  { hosts: 4, versions: [PREVIOUS_KUBERNETES, KUBERNETES] },
  (lab) => {
    const layout = { version: PREVIOUS_KUBERNETES, controlPlanes: [h1], workers: [h2] };
    const cluster = {
      version: PREVIOUS_KUBERNETES,
      adopt: true,
      endpoint: `${h1.address}:6443`,
      install: { registries: null },
    };
    const spec = {
      cluster,
      containerd: 1 as const,
      controlPlanes: { cp: h1 },
      workers: { w: h2 },
      cni: false as const,
    };
    const mirrored = { ...cluster, install: {} };
    const backup = { directory: "/var/backups/k", schedule: "yearly" };

    async function expectHandEdits() {
      expect(await commandLine(h1, "kube-scheduler")).to.include.members([
        "--profiling=false",
        "--bind-address=0.0.0.0",
      ]);
      expect(await commandLine(h1, "kube-apiserver")).to.include("--event-ttl=2h");
      expect(
        await h1.run(
          "grep -c -e 'cpu: .\\?111m' -e 'team: .\\?platform' /etc/kubernetes/manifests/kube-scheduler.yaml",
        ),
      ).to.equal("2");
      expect(await h2.run("cat /var/lib/kubelet/config.yaml")).to.include("maxPods: 77");
    }

    it("is refused without adopt, and the message mentions it", async () => {
      await prepareHosts(layout);
      await buildCluster(layout, "apiServer: {extraArgs: [{name: event-ttl, value: 2h}], certSANs: [old.example.com]}");
      await h1.run(`sed -i 's/^    - kube-scheduler$/&\\n    - --profiling=false/; s/bind-address=127.0.0.1/bind-address=0.0.0.0/
      s/cpu: 100m/cpu: 111m/; s/^    tier: control-plane/&\\n    team: platform/' /etc/kubernetes/manifests/kube-scheduler.yaml`);
      await h2.run("echo 'maxPods: 77' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet");
      await eventually("the hand edit", async () =>
        (await commandLine(h1, "kube-scheduler")).includes("--profiling=false"),
      );
      expect(await lab.failedUp({ ...spec, cluster: { ...cluster, adopt: false } })).to.include("Set adopt: true");
    });

    it("is refused untouched with a wrong podSubnet or no endpoint, by name", async () => {
      const output = await lab.failedUp({
        ...spec,
        cluster: { ...cluster, endpoint: undefined, networking: { podSubnet: "10.9.0.0/16" } },
      });
      expect(output)
        .to.include('networking.podSubnet is "10.244.0.0/16"')
        .and.include(`endpoint is "${h1.address}:6443"`);
      for (const host of [h1, h2]) expect(await ownFiles(host)).to.equal("");
    });

    it("never runs init", async () => {
      expect(await lab.failedUp({ ...spec, cluster: mirrored, controlPlanes: { other: h3 }, workers: {} })).to.include(
        "there is nothing to adopt",
      );
      await lab.stack.destroy();
      expect(await leftovers(h3)).to.equal("");
    });

    it("is let go without a reset when the adoption fails partway", async () => {
      const restarted = await restartedBy([h1, h2], async () => {
        expect(await lab.failedUp({ ...spec, cni: {} })).to.include("has a pod network of its own");
        await lab.stack.destroy();
      });
      expect(restarted).to.deep.equal({});
      for (const host of [h1, h2]) expect(await ownFiles(host)).to.equal("");
    });

    it("restarts nothing, and leaves an empty preview", () => expectAdopted(lab, [h1, h2], () => lab.up(spec)));

    it("takes a new worker, and an upgrade that takes a backup first and keeps the hand edits", async () => {
      await lab.up({ cluster: mirrored, workers: { w: h2, new: h3 } });
      await connectPods([h1, h2, h3]);
      await lab.up({ cluster: { ...mirrored, adopt: false, version: KUBERNETES, backup } });
      const manifest = await h1.run(`tar -xzOf ${backup.directory}/*.tar.gz manifest.json`);
      expect(JSON.parse(manifest)).to.include({ kubernetesVersion: PREVIOUS_KUBERNETES });
      expect(await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}")).to.equal(
        `v${KUBERNETES} v${KUBERNETES} v${KUBERNETES}`,
      );
      await expectHandEdits();
      expect(await h1.run("openssl x509 -text </etc/kubernetes/pki/apiserver.crt")).to.include("old.example.com");
      await lab.kube.serve("web", on(h3));
      expect(await lab.kube.fetch("web", h2)).to.equal("hello");
      await lab.expectSettled("--refresh");
    });

    it("runs the new kubelet although the package's is still there", async () => {
      await h2.run("systemctl restart kubelet");
      expect(await h2.run("/usr/bin/kubelet --version; /proc/$(pgrep -x kubelet)/exe --version")).to.equal(
        `Kubernetes v${PREVIOUS_KUBERNETES}\nKubernetes v${KUBERNETES}`,
      );
    });

    it("takes a second control plane although kubeadm was given no endpoint, and drops an inherited flag on null", async () => {
      await lab.up({
        controlPlanes: { cp: h1, second: h4 },
        cluster: { ...lab.spec.cluster, scheduler: { extraArgs: { "bind-address": null } } },
      });
      expect(await etcdMembers(h4)).to.deep.equal(["h1", "h4"]);
      expect(await commandLine(h4, "kube-apiserver")).to.include("--event-ttl=2h");
      expect(await commandLine(h1, "kube-scheduler")).to.include.members([
        "--profiling=false",
        "--bind-address=127.0.0.1",
      ]);
      await lab.expectSettled("--refresh");
    });

    it("is not restored while the control plane that is its endpoint is down", async () => {
      await h1.kill();
      const restore = { id: "outage", from: { hostPath: "/root/any.tar.gz" } };
      expect(await lab.failedUp({ cluster: { ...lab.spec.cluster, restore } })).to.include(
        `Put a new machine at ${h1.address}`,
      );
    });
  },
);

scenario("adopting 3 + 2 from the output of discover", { hosts: 6 }, (lab) => {
  const layout = { version: KUBERNETES, controlPlanes: [h1, h2, h3], workers: [h4, h5] };
  const hosts = [h1, h2, h3, h4, h5];
  const cluster = { adopt: true, endpoint: `${h1.address}:6443`, install: { registries: null } };

  it("refuses to discover from a worker", async () => {
    await prepareHosts(layout);
    await buildCluster(layout, "scheduler: {extraArgs: [{name: v, value: '1'}]}");
    const { code, stdout, output } = await cli("discover", "-i", KEY_FILE, `ops@${h4.address}`);
    expect([code, stdout]).to.deep.equal([1, ""]);
    expect(output).to.include("is no control plane");
  });

  it("adopts with no edit but the credentials", async () => {
    const { code, stdout } = await cli("discover", "-i", KEY_FILE, `ops@${h2.address}`);
    expect(code).to.equal(0);
    expect(stdout).to.include('"--v=1"').and.not.include("PRIVATE KEY");
    expect(await ownFiles(h2)).to.equal("");
    writeFileSync(
      join(lab.stack.dir, "index.js"),
      ts.transpile(stdout, { module: ts.ModuleKind.CommonJS, target: ts.ScriptTarget.ES2022 }),
    );
    await lab.stack.run("config", "set", "--secret", "sshKey", "--", privateKey());
    await expectAdopted(lab, hosts, () => lab.stack.up());
    expect(Object.keys(await (await Kube.of(lab.stack)).readiness())).to.have.length(5);
  });

  it("goes to another stack, which reports a dead node that it does not list, and holds a difference for the next run", async () => {
    const former = lab.stack;
    lab.stack = await Stack.create("second");
    await h5.kill();
    const workers = { w: { host: h4, kubelet: { maxPods: 50 } } };
    const restarted = await restartedBy([h1, h2, h3, h4], async () => {
      const output = await lab.up({
        cluster,
        containerd: 1,
        controlPlanes: { a: h1, b: h2, c: h3 },
        workers,
        cni: false,
      });
      expect(output).to.match(/does not list these Nodes, which are left alone: h5/);
      former.env.PULUMI_KUBEADM_FORGET_UNREACHABLE = "1";
      await former.destroy();
    });
    former.remove();
    expect(restarted).to.deep.equal({});
    expect(await lab.previewed()).to.include("the kubelet's maxPods differs");
    expect(await lab.stack.changes()).to.deep.equal(["update WorkerNode w"]);
    await eventually("h5 to be NotReady", async () => !(await lab.kube.readiness()).h5);
    expect(await restartedBy([h1, h2, h3, h4], () => lab.up())).to.deep.equal({ h4: ["kubelet"] });
    expect(await commandLine(h3, "kube-scheduler")).to.include("--v=1");
  });

  it("takes a new worker, and resets an adopted one that is removed", async () => {
    await lab.up({ cluster: { ...cluster, install: {} }, workers: { new: h6 } });
    expect(await lab.kube.readiness()).to.have.keys("h1", "h2", "h3", "h5", "h6");
    expect(await h4.succeeds("pgrep kubelet")).to.equal(false);
  });
});

scenario("a cluster of our own that leaves its stack", { hosts: 3 }, (lab) => {
  const files = { "/etc/kubernetes/note": { content: "kept\n", mountInto: ["apiServer"] } };
  const settings = {
    controlPlane: { files },
    scheduler: { extraArgs: ["--v=1"] },
    nodeDefaults: { kubeletExtraArgs: ["--v=1"] },
  };

  /** A run that adds a node would move one of these pods, and an adoption must not. */
  async function gatherDnsOnControlPlane() {
    await lab.kube.do("cordon h2");
    await lab.kube.do("delete pod -n kube-system -l k8s-app=kube-dns --field-selector spec.nodeName=h2");
    await lab.kube.do("rollout status -n kube-system deployment/coredns");
    await lab.kube.do("uncordon h2");
  }

  it("is adopted into a new stack after its state is deleted", async () => {
    await lab.up({ cluster: settings, controlPlanes: { cp: h1 }, workers: { w: h2 } });
    await gatherDnsOnControlPlane();
    const { id } = await lab.stack.outputs();
    lab.stack.remove();
    lab.stack = await Stack.create("second");
    expect(await lab.failedUp({})).to.match(/belongs to the cluster "lab" of the stack[^]*adopt: true/);
    await expectAdopted(lab, [h1, h2], () => lab.up({ cluster: { ...settings, adopt: true } }));
    expect((await lab.stack.outputs()).id).to.equal(id);
  });

  it("keeps running when it is let go, and can be adopted by a program that says less", async () => {
    await expectAdopted(lab, [h1, h2], async () => {
      await lab.up({ clusterOpts: { retainOnDelete: true } });
      await lab.stack.destroy();
      expect(await lab.stack.resources()).to.deep.equal([]);
      await lab.up({ cluster: { adopt: true }, clusterOpts: {} });
    });
    await lab.up({
      cluster: { apiServer: { extraArgs: ["--v=1"] }, nodeDefaults: { kubelet: { maxPods: 50 } } },
      workers: { w: h2, new: h3 },
    });
    expect(await h1.run("cat /proc/$(pgrep -x kube-apiserver)/root/etc/kubernetes/note")).to.equal("kept");
    expect(await commandLine(h2, "kubelet")).to.include("--v=1");
    await lab.expectSettled("--refresh");
  });

  it("is reset by a destroy once it has been adopted", async () => {
    await lab.stack.destroy();
    // The program never named that file.
    expect(await Promise.all([h1, h2, h3].map(leftovers))).to.deep.equal(["/etc/kubernetes/note", "", ""]);
  });
});
