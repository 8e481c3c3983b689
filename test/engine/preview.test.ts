// The real engine, and no hosts: every address here is reserved for documentation, and a preview contacts none.
import { cpSync, existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { CHECKOUT } from "../lab/settings";
import { Stack } from "../support/stack";

const CLUSTER = 'const cluster = new Cluster("c", { version: "1.34.3", ssh: { privateKey: "forgot-to-mark-me" } });';
const CP = 'const cp = new ControlPlaneNode("cp", { cluster, host: "192.0.2.1" });';
const VM =
  'const vm = new pulumi.dynamic.Resource({ create: async () => ({ id: "1", outs: {} }) }, "vm", { ip: undefined });';
const later = (code: string) =>
  `(async () => { await new Promise((resolve) => setTimeout(resolve, 200)); ${code} })();`;

describe("a preview", function () {
  this.timeout(10 * 60_000).slow(20_000);
  let stack: Stack;
  before(async () => (stack = await Stack.create()));
  after(() => stack?.remove());

  const refusals: [string, string, RegExp][] = [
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
      .to.include("9 to create")
      .and.not.match(/forgot-to-mark-me|nor-this-one/);
  });

  it("has no cycle when a node is the cluster's child, or depends on it or on another node", async () => {
    const program = `${CLUSTER} const cp = new ControlPlaneNode("cp", { cluster, host: "192.0.2.1" }, { parent: cluster, dependsOn: cluster });
      new ControlPlaneNode("cp2", { cluster, host: "192.0.2.2" }, { dependsOn: [cp] });`;
    expect(await stack.write(program).changes()).to.include.members([
      "create ControlPlaneNode cp",
      "create ControlPlaneNode cp2",
    ]);
  });

  it("works from an ES module", async () => {
    writeFileSync(
      join(stack.dir, "index.mjs"),
      `import { Cluster, ControlPlaneNode } from "pulumi-kubeadm"; ${CLUSTER} ${CP}`,
    );
    writeFileSync(join(stack.dir, "Pulumi.yaml"), stack.read("Pulumi.yaml").replace("index.js", "index.mjs"));
    expect(await stack.changes()).to.include("create Cluster c");
  });

  for (const example of readdirSync(join(CHECKOUT, "examples")).filter((name) =>
    existsSync(join(CHECKOUT, "examples", name, "Pulumi.yaml")),
  )) {
    it(`works for examples/${example}`, async () => {
      cpSync(join(CHECKOUT, "examples", example), stack.dir, { recursive: true });
      for (const name of example === "stacks" ? ["dev", "prod"] : [example]) {
        await stack.run("stack", "init", name);
        for (const key of ["sshKey", "encryptionKey"]) await stack.run("config", "set", "--secret", key, "stand-in");
        expect((await stack.changes()).join()).to.match(/create Cluster/);
      }
    });
  }
});
