import { expect } from "chai";
import { h1, h2, h3, h4, h5, h6 } from "../../lab/host";
import { IS_CURRENT, KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { commandLine, etcdMembers, restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";
import { underLoad } from "../../support/under-load";

const controlPlanes = { a: h1, b: h2, c: h3 };
const versions = [PREVIOUS_KUBERNETES, KUBERNETES];

scenario("an upgrade of 3 + 2", { hosts: 5, versions }, (lab) => {
  it("fails no Service request", async () => {
    await lab.up({ cluster: { version: PREVIOUS_KUBERNETES }, controlPlanes, workers: { w1: h4, w2: h5 } });
    await lab.kube.serve("web", { replicas: 2 });
    await lab.kube.budget("web", 1);
    const expiry = () => h3.run("openssl x509 -noout -enddate </etc/kubernetes/pki/apiserver.crt");
    const before = await expiry();
    await underLoad(lab, () => lab.up({ cluster: { version: KUBERNETES } }));
    expect(await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}")).to.equal(
      Array(5).fill(`v${KUBERNETES}`).join(" "),
    );
    expect(await lab.kube.do("get daemonset kube-proxy -n kube-system -o jsonpath={..image}")).to.include(
      `v${KUBERNETES}`,
    );
    expect(await expiry()).not.to.equal(before);
    await lab.expectSettled();
  });
});

scenario("changes that roll over 3 + 2", { hosts: 6, versions }, (lab) => {
  const kubeletVersions = () => lab.kube.do("get nodes -o jsonpath={..kubeletVersion}");

  it("starts with a workload, and a flag added by hand", async () => {
    const cluster = {
      version: PREVIOUS_KUBERNETES,
      scheduler: { extraArgs: ["--v=1"], probes: { readiness: { periodSeconds: 5 } } },
    };
    await lab.up({ cluster, controlPlanes, workers: { w1: h4, w2: h5 } });
    await lab.kube.serve("web", { replicas: 2 });
    await lab.kube.budget("web", 1);
    await h2.run(
      "sed -i 's/^    - kube-scheduler$/&\\n    - --profiling=false/' /etc/kubernetes/manifests/kube-scheduler.yaml",
    );
    await eventually("the hand edit", async () =>
      (await commandLine(h2, "kube-scheduler")).includes("--profiling=false"),
    );
  });

  it("tries a bad flag on one control plane only, and puts it back", async () => {
    let output = "";
    const attempt = async () =>
      (output = await lab.failedUp(lab.withCluster({ apiServer: { extraArgs: ["--v=nope"] } })));
    const restarted = await restartedBy([h2, h3], () => underLoad(lab, attempt));
    expect(output).to.match(/a \([^]*invalid argument "nope".*\s+What it had before is back, and running/);
    expect(restarted).to.deep.equal({});
    expect(await lab.kube.do("get configmap kubeadm-config -n kube-system -o yaml")).not.to.include("nope");
    await lab.expectSettled();
  });

  it("refuses at preview to skip a minor release, or to go back", async () => {
    expect(await lab.refused(lab.withCluster({ version: IS_CURRENT ? "1.38.0" : "1.35.0" }))).to.match(
      IS_CURRENT ? /1\.31 to 1\.37/ : /cannot skip from 1\.33\.4 to 1\.35\.0[^]*upgradeVia: \["1\.34\.\d+"\]/,
    );
    expect(await lab.refused(lab.withCluster({ version: "1.32.3" }))).to.include(
      `version cannot go back from ${PREVIOUS_KUBERNETES}`,
    );
  });

  it("upgrades under load although killed halfway, adds a node, and keeps flags, probes, another tool's runtime and a user's cordon", async () => {
    await lab.kube.do("cordon h3");
    const gpu =
      '[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.gpu]\nruntime_type = "io.containerd.runc.v2"';
    await h5.run(`echo '${gpu}' >>/etc/containerd/config.toml`);
    const steps = await lab
      .edit({ ...lab.withCluster({ version: KUBERNETES }), workers: { w1: h4, w2: h5, w3: h6 } })
      .preview();
    expect(steps.find(({ kind, name }) => kind === "WorkerNode" && name === "w1")!.plan).to.deep.equal([
      "drain",
      `upgrade kubelet to ${KUBERNETES}`,
      "uncordon",
    ]);
    await underLoad(lab, async () => {
      const run = lab.stack.start(...UP);
      await run.printed(/\bb: .*kubeadm upgrade node/);
      await eventually("the job", () => h2.succeeds("pgrep kubeadm"));
      await run.kill();
      expect(await kubeletVersions()).not.to.include("1.34");
      await lab.stack.cancel();
      await lab.up();
    });
    expect(await kubeletVersions()).to.equal(Array(6).fill(`v${KUBERNETES}`).join(" "));
    expect(await lab.kube.do("get nodes --field-selector spec.unschedulable=true -o name")).to.equal("node/h3");
    expect(await lab.kube.do("get daemonset kube-proxy -n kube-system -o jsonpath={..image}")).to.include(
      `v${KUBERNETES}`,
    );
    expect(await commandLine(h2, "kube-scheduler")).to.include.members(["--profiling=false", "--v=1"]);
    // A kubelet that could not create a mirror pod while its API server restarted tries again a minute or two later.
    const schedulers = "-n kube-system -l component=kube-scheduler";
    await eventually("three mirror pods", async () => (await lab.kube.pods(schedulers)).length === 3, 180);
    expect(await lab.kube.do(`get pods ${schedulers} -o jsonpath={..readinessProbe.periodSeconds}`)).to.equal("5 5 5");
    expect(await h1.run("find /var/lib/pulumi-kubeadm/snapshots -size +50k")).to.match(/^\S+-h1-\w+\.tar\.gz$/);
    expect(await h5.run("cat /etc/containerd/config.toml")).to.include("runtimes.gpu");
    await lab.expectSettled("--refresh");
  });

  it("rolls an etcd flag, and refuses to restart a member while another is down", async () => {
    await underLoad(lab, () => lab.up(lab.withCluster({ etcd: { extraArgs: ["--quota-backend-bytes=3000000000"] } })));
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2", "h3"]);
    expect(await commandLine(h3, "etcd")).to.include.members([
      "--quota-backend-bytes=3000000000",
      "--initial-cluster-state=existing",
    ]);
    await h3.kill();
    expect(await lab.failedUp(lab.withCluster({ etcd: { extraArgs: [] } }))).to.match(
      /a \(.*cannot restart: h3 is down, so the rest would lack quorum/,
    );
  });
});
