import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { h1, h2, h3, h4 } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { on } from "../../support/kube";
import { code, poolNodes } from "../../support/program";
import { commandLine, restartedBy, Scenario, scenario } from "../../support/scenario";
import { Stack } from "../../support/stack";

const classFile = ({ maxPods = "60", tier = "  labels: { tier: web }" } = {}) => `
version: ${KUBERNETES}
scheduler:
  extraArgs: { v: 1 }
nodeDefaults:
  kubelet: { maxPods: "${maxPods}" }
  labels: { release: 1.30 }
  annotations: { owner: platform }
controlPlane:
  files:
    /etc/motd: { content: "control plane\\n", mode: 0644 }
poolClasses:
  small:
  ${tier}
    taints: []
`;

scenario("two stacks from one class file", { hosts: 4 }, (dev) => {
  const prod = new Scenario();
  const path = () => join(dev.stack.dir, "class.yaml");
  const classed = (own = {}) => ({
    clusterClass: code(`loadClusterClass(${JSON.stringify(path())})`),
    version: null,
    ...own,
  });
  const maxPods = (host: typeof h1) => host.run("grep maxPods /var/lib/kubelet/config.yaml");
  const prodSettings = {
    cloudProvider: "external",
    nodeDefaults: { annotations: { owner: null, secret: code('pulumi.secret("hush-hush")') } },
  };
  after(() => prod.stack?.remove());

  it("run side by side, each with its own overrides", async () => {
    writeFileSync(path(), `\uFEFF${classFile().replaceAll("\n", "\r\n")}`);
    prod.stack = await Stack.create("prod");
    await Promise.all([
      dev.up({
        cluster: classed(),
        controlPlanes: { cp: h1 },
        pools: { web: { poolClass: "small", nodes: poolNodes(h2) } },
      }),
      prod.up({
        cluster: classed(prodSettings),
        controlPlanes: { cp: h3 },
        pools: { web: { poolClass: "small", kubelet: { maxPods: 90 }, nodes: poolNodes(h4) } },
      }),
    ]);
    expect(await Promise.all([h1, h2, h3, h4].map(maxPods))).to.deep.equal(
      [60, 60, 60, 90].map((count) => `maxPods: ${count}`),
    );
    const [ofDev, ofProd] = [(await dev.kube.node("h2")).metadata, (await prod.kube.node("h4")).metadata];
    expect(ofDev.labels).to.include({ release: "1.30", tier: "web" });
    expect(ofDev.annotations).to.include({ owner: "platform" });
    expect(ofProd.annotations).to.include({ secret: "hush-hush" }).and.not.have.property("owner");
    expect(await prod.stack.exported()).not.to.include("hush-hush");
    expect(await h3.run("stat -c %a /etc/motd")).to.equal("644");
    expect(await commandLine(h1, "kube-scheduler")).to.include("--v=1");
    for (const stack of [dev, prod]) await stack.expectSettled("--refresh");
  });

  it("leave nodes to an external cloud provider, and report the ids that it gives them", async () => {
    const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized";
    expect((await prod.kube.node("h4")).spec.taints?.map(({ key }) => key)).to.include(uninitialized);
    expect(await commandLine(h3, "kube-controller-manager")).to.include("--cloud-provider=external");
    // What a cloud controller manager does.
    await prod.kube.do('patch node h4 -p {"spec":{"providerID":"lab://h4"}}');
    await prod.kube.do(`taint nodes --all ${uninitialized}-`);
    await prod.up({ after: 'new ClusterReady("ready", { cluster });' }, "--refresh");
    expect((await prod.stack.outputs()).web).to.deep.equal({
      replicas: 1,
      readyReplicas: 1,
      ready: true,
      providerIds: ["lab://h4"],
    });
    await prod.kube.serve("web", on(h4));
    expect(await prod.kube.fetch("web", h3)).to.equal("hello");
  });

  it("both preview an edit of the class, and say where it comes from", async () => {
    writeFileSync(path(), classFile({ maxPods: "70" }));
    const plans = async ({ stack }: Scenario) =>
      Object.fromEntries(
        (await stack.preview()).filter(({ kind }) => kind.endsWith("Node")).map(({ name, plan }) => [name, plan]),
      );
    const plan = ["restart kubelet; pods keep running", "kubelet.maxPods comes from clusterClass.nodeDefaults"];
    expect(await plans(dev)).to.deep.equal({ cp: plan, "web-h2": plan });
    expect(await plans(prod)).to.deep.equal({ cp: plan });
    expect(await restartedBy([h1, h2, h3, h4], () => dev.up())).to.deep.equal({ h1: ["kubelet"], h2: ["kubelet"] });
  });

  it("change nothing when values move between layers", async () => {
    writeFileSync(path(), classFile({ tier: "" }).replace(`version: ${KUBERNETES}`, "").replace("{ v: 1 }", "{}"));
    dev.edit({
      cluster: classed({
        version: KUBERNETES,
        scheduler: { extraArgs: ["--v=1"] },
        controlPlane: { kubelet: { maxPods: 70 } },
      }),
      pools: {
        web: {
          poolClass: "small",
          kubelet: { maxPods: 70 },
          nodes: { h2: { host: h2.address, labels: { tier: "web" } } },
        },
      },
    });
    await dev.expectSettled();
  });
});
