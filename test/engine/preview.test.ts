// The real engine, and no hosts: every address here is reserved for documentation, and a preview contacts none.
import { cpSync, existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { attempt } from "../lab/exec";
import { CHECKOUT } from "../lab/settings";
import { namespace, withMetadata, yamlOf } from "../support/manifests";
import { Stack } from "../support/stack";

const CLUSTER = 'const cluster = new Cluster("c", { version: "1.34.3", ssh: { privateKey: "forgot-to-mark-me" } });';
const CP = 'const cp = new ControlPlaneNode("cp", { cluster, host: "192.0.2.1" });';
const WORKER = 'new WorkerNode("w", { cluster, host: "192.0.2.2" });';
const VM =
  'const vm = new pulumi.dynamic.Resource({ create: async () => ({ id: "1", outs: {} }) }, "vm", { ip: undefined });';
const later = (code: string) =>
  `(async () => { await new Promise((resolve) => setTimeout(resolve, 200)); ${code} })();`;

describe("a preview", function () {
  this.timeout(10 * 60_000).slow(20_000);
  let stack: Stack;
  before(async () => (stack = await Stack.create()));
  after(() => stack?.remove());

  it("warns once of a release past its end of life, and of a containerd that does not suit its release", async () => {
    const previewOf = async (args: string) =>
      (await stack.write(`const cluster = new Cluster("c", { ${args} }); ${CP} ${WORKER}`).run("preview")).output.split(
        "Diagnostics:",
      )[1] ?? "";
    expect((await previewOf('version: "1.33.4"')).match(/1\.33 has had no security fixes/g)).to.have.length(1);
    expect(await previewOf('version: "1.37.2", install: { containerdVersion: "2.1.5" }')).to.include(
      "containerd 2.1.5 is not supported with Kubernetes 1.37",
    );
  });

  it("is refused for an inline program that throws between its control planes, and the process goes on", async () => {
    stack.write(`(async () => {
      const inline = (program) => pulumi.automation.LocalWorkspace.createOrSelectStack(
        { stackName: "inline", projectName: "test", program }, { workDir: __dirname });
      const outcomeOf = async (program) => (await inline(program)).preview().then(() => "previewed", (error) => error.message);
      console.log(await outcomeOf(async () => { ${CLUSTER} ${CP} throw new Error("no second address"); }));
      console.log(await outcomeOf(async () => { ${CLUSTER} ${CP} }));
    })();`);
    const { output } = await attempt(["node", "index.js"], { cwd: stack.dir, env: stack.env });
    await stack.run("stack", "select", "test");
    expect(output).to.match(/"c" is left as it is[^]*previewed/);
  });

  const labelled = (value: string) => JSON.stringify(yamlOf(withMetadata(namespace("a"), { labels: { b: value } })));
  const refusals: [string, string, RegExp][] = [
    [
      "a manifest that a failed download has left empty, inside an Output",
      `${CLUSTER} ${CP} new Addon("a", { cluster, manifests: [pulumi.output("")] });`,
      /Addon "a": manifests\[0\] has no objects/,
    ],
    ["an Addon with no manifest", `${CLUSTER} ${CP} new Addon("a", { cluster, manifests: [] });`, /manifests is empty/],
    [
      "two Addons that disagree on a field",
      `${CLUSTER} ${CP} new Addon("a", { cluster, manifests: [${labelled("1")}] }); new Addon("b", { cluster, manifests: [${labelled("2")}] });`,
      /give Namespace a different values of metadata.labels.b/,
    ],
    [
      "a pool that makes too many nodes",
      `${CLUSTER} ${CP} new NodePool("p", { cluster, replicas: 5000, machine: () => { throw new Error("too late"); } });`,
      /has over 5000 nodes/,
    ],
    [
      "an unknown key",
      'new Cluster("c", { version: "1.34.3", certSans: [] });',
      /Cluster "c" has an unknown key "certSans". Did you mean "certSANs"/,
    ],
    [
      "a bad value inside an Output",
      `${CLUSTER} ${CP} new WorkerNode("w", { cluster, host: "192.0.2.2", labels: pulumi.output({ a: "b c" }) });`,
      /WorkerNode "w": labels\.a "b c" is not a valid/,
    ],
    [
      "a Kubernetes provider that would take a new CA for a new cluster",
      `${CLUSTER.replace("ssh:", 'rotate: { ca: "1" }, ssh:')} ${CP} new pulumi.ProviderResource("kubernetes", "k", { kubeconfig: cluster.kubeconfig });`,
      /provider "k" would replace all its resources/,
    ],
    [
      "such a provider in a component that was declared before the cluster",
      `const parent = new pulumi.ComponentResource("my:index:Platform", "p"); ${CLUSTER.replace("ssh:", 'rotate: { ca: "1" }, ssh:')} ${CP}
      new pulumi.ProviderResource("kubernetes", "k", { kubeconfig: cluster.kubeconfig }, { parent });`,
      /provider "k" would replace all its resources/,
    ],
    [
      "a user with a role that is only a name",
      `${CLUSTER} ${CP} new ClusterUser("u", { cluster, roles: ["view"] });`,
      /ClusterUser "u": roles\[0\]/,
    ],
    [
      "two nodes on one host",
      `${CLUSTER} ${CP} new WorkerNode("w", { cluster, host: "192.0.2.1" });`,
      /WorkerNode "w" and ControlPlaneNode "cp" have the same host, 192\.0\.2\.1/,
    ],
    [
      "a cluster without a control plane",
      `${CLUSTER} new WorkerNode("w", { cluster, host: "192.0.2.2" });`,
      /Cluster "c" has no control plane/,
    ],
    [
      "a cycle",
      `${CLUSTER} new ControlPlaneNode("cp", { cluster, host: cluster.id });`,
      /Cluster "c" waits for something that waits for it/,
    ],
    [
      "a late control plane",
      `${CLUSTER} ${CP} ${later('new ControlPlaneNode("late", { cluster, host: "192.0.2.2" });')}`,
      /"late" comes too late/,
    ],
    [
      "a worker after the network",
      `${CLUSTER} ${CP} new CniConfig("n", { cluster, plugin: "bridge" }); ${later('new WorkerNode("late", { cluster, host: "192.0.2.2" });')}`,
      /Declare the CniConfig after the last node/,
    ],
    [
      "a pool with neither nodes nor a machine function",
      `${CLUSTER} ${CP} new NodePool("p", { cluster, replicas: 2 });`,
      /NodePool "p" needs either nodes/,
    ],
    [
      "ranges that overlap",
      `${CLUSTER} for (const [n, range] of [[1, "10.1.0.0/23"], [2, "10.1.1.0/24"]]) new ControlPlaneNode("cp" + n, { cluster, host: "192.0.2." + n, podCidrs: [range] });`,
      /podCidrs 10\.1\.\d\.0\/2\d overlaps (10\.1\.0\.0\/23 of "cp1"|10\.1\.1\.0\/24 of "cp2")/,
    ],
    [
      "ranges on only some nodes",
      `${CLUSTER} ${CP} new WorkerNode("w", { cluster, host: "192.0.2.2", podCidrs: ["10.1.0.0/24"] });`,
      /Give them to every node, or to none/,
    ],
    [
      "a new cluster that is paused",
      `const cluster = new Cluster("c", { version: "1.34.3", paused: true }); ${CP}`,
      /cannot be created while it is paused/,
    ],
  ];
  for (const [name, program, message] of refusals) {
    it(`fails on ${name}, with no stack trace`, async () => {
      expect(await stack.write(program).failure("preview"))
        .to.match(message)
        .and.not.match(/^\s+at /m);
    });
  }

  it("never tells a newer engine that a program with unregistered resources is done", async () => {
    // A newer engine takes this call for success, and deletes whatever was not registered.
    const spy = `const { prototype } = require("@pulumi/pulumi/proto/resource_grpc_pb").ResourceMonitorClient;
      const signal = prototype.signalAndWaitForShutdown;
      prototype.signalAndWaitForShutdown = function (...args) { require("fs").writeFileSync("signalled", ""); return signal.apply(this, args); };`;
    await stack.write(`${spy} ${CLUSTER}`).failure("preview");
    expect(existsSync(join(stack.dir, "signalled"))).to.equal(false);
    await stack.write(`${spy} ${CLUSTER} ${CP}`).run("preview");
    expect(existsSync(join(stack.dir, "signalled"))).to.equal(true);
  });

  it("takes unknown values, and shows no key", async () => {
    const program = `${VM} const cluster = new Cluster("c", { version: "1.34.3", endpoint: vm.ip, certSANs: [vm.ip], ssh: { privateKey: "forgot-to-mark-me" } });
      new ControlPlaneNode("cp", { cluster, host: vm.ip, instanceId: vm.id, ssh: { passphrase: "nor-this-one" } });
      new WorkerNode("w", { cluster, host: vm.ip, labels: { a: vm.ip }, kubeletExtraArgs: { b: vm.ip }, ssh: vm.ip.apply(() => ({})) });
      new CniConfig("n", { cluster, plugin: "bridge" });`;
    expect((await stack.write(program).run("preview", "--diff")).output)
      .to.include("10 to create")
      .and.not.match(/forgot-to-mark-me|nor-this-one/);
  });

  it("takes a class that is unknown or secret, and a network that depends on a pool", async () => {
    for (const clusterClass of [
      "vm.ip",
      'pulumi.secret({ version: "1.34.3", nodeDefaults: { labels: { a: "keep-me-hidden" }, machineSpec: { a: 1 } } })',
    ]) {
      const program = `${VM} const cluster = new Cluster("c", { clusterClass: ${clusterClass} }); ${CP}
        const pool = new NodePool("p", { cluster, replicas: 2, machine: ({ version, spec }) => ({ host: vm.ip, instanceId: pulumi.interpolate\`\${version}\${spec.a}\` }) }, { parent: cluster });
        new CniConfig("n", { cluster, plugin: "custom", fileName: "a.conf", config: () => ({}) }, { dependsOn: pool });
        new ClusterReady("r", { cluster });`;
      expect((await stack.write(program).run("preview", "--diff")).output)
        .to.include("15 to create")
        .and.not.include("keep-me-hidden");
    }
  });

  it("holds no argument against the default of another that the program sets", async () => {
    const program = `const cluster = new Cluster("c", { version: "1.34.3", endpoint: { virtualIp: "10.100.0.10" }, networking: { serviceSubnet: "172.20.0.0/16" } });
      ${CP} new NodePool("p", { cluster, nodes: { a: { host: "192.0.2.2" } } }); new CniConfig("n", { cluster, plugin: "bridge" });`;
    expect(await stack.write(program).changes()).to.include("create Cluster c");
  });

  it("takes one address behind two bastions for two machines", async () => {
    const program = `for (const n of [1, 2]) {
      const cluster = new Cluster("c" + n, { version: "1.34.3", ssh: { bastion: { host: "198.51.100." + n } } });
      new ControlPlaneNode("cp" + n, { cluster, host: "192.0.2.1" }); }`;
    expect(await stack.write(program).changes()).to.include("create ControlPlaneNode cp2");
  });

  it("has no cycle when a node is the cluster's child, or depends on it or on another node", async () => {
    const program = `${CLUSTER} const cp = new ControlPlaneNode("cp", { cluster, host: "192.0.2.1" }, { parent: cluster, dependsOn: cluster });
      new ControlPlaneNode("cp2", { cluster, host: "192.0.2.2" }, { dependsOn: [cp] });`;
    expect(await stack.write(program).changes()).to.include.members([
      "create ControlPlaneNode cp",
      "create ControlPlaneNode cp2",
    ]);
  });

  it("leaves the program's own errors their stack traces", async () => {
    const program = `${CLUSTER} ${CP} new WorkerNode("w", { cluster, host: "192.0.2.2" });
      (function ownMistake() { throw new Error("mine"); })();`;
    expect(await stack.write(program).failure("preview")).to.include("at ownMistake");
  });

  it("works from an ES module", async () => {
    writeFileSync(
      join(stack.dir, "index.mjs"),
      `import { Cluster, ControlPlaneNode } from "pulumi-kubeadm"; ${CLUSTER} ${CP}`,
    );
    writeFileSync(join(stack.dir, "Pulumi.yaml"), stack.read("Pulumi.yaml").replace("index.js", "index.mjs"));
    expect(await stack.changes()).to.include("create Cluster c");
  });

  // These need other providers' plugins, and are only type-checked.
  const needsPlugin = ["addons", "cilium", "cloud-pool"];
  for (const example of readdirSync(join(CHECKOUT, "examples")).filter(
    (name) => existsSync(join(CHECKOUT, "examples", name, "Pulumi.yaml")) && !needsPlugin.includes(name),
  )) {
    it(`works for examples/${example}`, async () => {
      cpSync(join(CHECKOUT, "examples", example), stack.dir, { recursive: true });
      const stacks = readdirSync(join(CHECKOUT, "examples", example)).flatMap(
        (file) => /^Pulumi\.(\w+)\.yaml$/.exec(file)?.[1] ?? [],
      );
      for (const name of stacks.length > 0 ? stacks : [example]) {
        await stack.run("stack", "init", name);
        for (const key of ["sshKey", "encryptionKey"]) await stack.run("config", "set", "--secret", key, "stand-in");
        expect((await stack.changes()).join()).to.match(/create Cluster/);
      }
    });
  }
});
