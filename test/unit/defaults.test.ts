// Each `@defaultValue` in the public TSDoc, against what the provider does when the argument is left out.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { utils } from "ssh2";
import { cniSettings } from "../../provider/config/cni-settings";
import { hostSettings } from "../../provider/config/host";
import { nodeSettings } from "../../provider/config/node-settings";
import { configuredVolumes } from "../../provider/config/render/control-plane-spec";
import { clusterConfiguration } from "../../provider/config/render/kubeadm";
import { manifestUrlOf } from "../../provider/config/render/upstream-networks";
import { clusterForControlPlane } from "../../provider/config/resource-inputs";
import type { Ssh } from "../../provider/config/schema/ssh";
import { CONTROL_PLANE_TAINT, internalEndpoint } from "../../provider/config/settings";
import { milliseconds } from "../../provider/config/values/duration";
import { asJson, type Bag, textAt } from "../../provider/config/values/objects";
import { isRenewalDue } from "../../provider/plan/certificates";
import { Secrets } from "../../provider/redaction";
import { addon } from "../../provider/resources/addon";
import { Logins } from "../../provider/ssh/credentials";
import { givenRoute } from "../../provider/ssh/route";
import { ETCD_DATA_DIR } from "../../provider/stored/paths";
import { listArtifacts } from "../../sdk/artifacts";
import { FakeStack } from "../fake/stack";
import { claimedWorld, renderedFiles } from "../golden/cases";
import { newRun } from "../support/run";
import { clusterSettings } from "../support/settings";
import ts from "typescript";

/** The text of each tag, by "Interface.argument". */
function documentedDefaults(): Map<string, string> {
  const [sdk, found] = [join(__dirname, "../../sdk"), new Map<string, string>()];
  for (const file of readdirSync(sdk, { recursive: true, encoding: "utf8" }).filter((path) => path.endsWith(".ts"))) {
    const source = ts.createSourceFile(file, readFileSync(join(sdk, file), "utf8"), ts.ScriptTarget.Latest, true);
    for (const { name, members } of source.statements.filter(ts.isInterfaceDeclaration))
      for (const member of members) {
        const tag = ts.getJSDocTags(member).find(({ tagName }) => tagName.text === "defaultValue");
        if (tag) found.set(`${name.text}.${member.name!.getText()}`, ts.getTextOfJSDocComment(tag.comment)!);
      }
  }
  return found;
}

const valuesIn = (text: string) =>
  [...text.matchAll(/`("[^`]*"|\d+|true|false)`/g)].map(([, json]) => JSON.parse(json!) as unknown);

const cluster = (args: Bag = {}) => clusterSettings("c", { version: "1.34.3", ...args });
const node = (args: Bag = {}) => nodeSettings("worker", "w", { host: "192.0.2.1", ...args });
const network = (args: Bag) => cniSettings("pods", args, cluster());

/** By interface: the settings that hold its defaults once the arguments are parsed. */
const PARSED: Record<string, () => object> = {
  Networking: () => cluster().networking,
  Install: () => cluster().install,
  Certificates: () => cluster().certificates,
  Timeouts: () => cluster().timeouts,
  ClusterArgs: cluster,
  Ssh: () => cluster().ssh,
  Drain: () => node().drain,
  HealthCheck: () => node({ healthCheck: {} }).healthCheck!,
  NodeSettings: node,
  PoolSettings: node,
  BridgeNetwork: () => network({ plugin: "bridge" }),
  CustomNetwork: () => network({ plugin: "custom", fileName: "10-a.conf" }),
};

/** All that two runs do to two fake hosts, of which the second fails every hook. */
async function effectOf(args: Bag, workerArgs: Bag = {}) {
  const stack = new FakeStack(claimedWorld());
  stack.host("h3").failsJob = /a hook/;
  const program = { cluster: args, controlPlanes: { a: { host: "h1" } } };
  const outcome = await stack
    .up({ ...program, workers: { w: { host: "h3" } } })
    .then(() => stack.up({ ...program, workers: { w: { host: "h3", ...workerArgs } } }))
    .then(() => stack.up(program))
    .catch((error: Error) => error.message);
  const files = renderedFiles(stack, /^h1\/etc/);
  return { outcome, events: stack.world.events, files };
}

const hooked = (hook: Bag) =>
  effectOf({}, asJson({ hooks: { beforeDrain: { one: { run: "echo a hook", ...hook } } } }));

/** kubeadm takes a missing one for its own default. */
const dataDirIn = (configuration: object) => textAt(configuration, ["etcd", "local", "dataDir"]) ?? ETCD_DATA_DIR;

const ADDON = {
  name: "a",
  resourceUrn: "a",
  secretPaths: [],
  cluster: { name: "c" },
  clusterId: "c",
  controlPlanes: [],
  manifests: ["{ apiVersion: v1, kind: Namespace, metadata: { name: a } }"],
};

/** Defaults that apply only where the argument is used: the effect of a value, and a value whose effect differs. */
const APPLIED: Record<string, [effect: (value: never) => unknown, other: unknown]> = {
  // The value goes to kubeadm, which takes a missing one for false.
  "Volume.readOnly": [
    (readOnly) => {
      const extraVolumes = [asJson({ name: "a", hostPath: "/a", mountPath: "/a", readOnly })];
      const configuration = clusterConfiguration(clusterForControlPlane("c", cluster({ scheduler: { extraVolumes } })));
      return configuredVolumes(configuration, "scheduler").map((volume) => volume.readOnly ?? false);
    },
    true,
  ],
  "Etcd.dataDir": [
    (dataDir) => dataDirIn(clusterConfiguration(clusterForControlPlane("c", cluster({ etcd: { dataDir } })))),
    "/srv/etcd",
  ],
  "AddonArgs.wait": [(wait) => addon(newRun()).check({ ...ADDON, wait }, undefined, () => undefined).wait, false],
  "Backup.schedule": [(schedule) => effectOf({ backup: { directory: "/b", schedule } }), "daily"],
  "Backup.directory": [(directory) => effectOf({ backup: { directory } }), "/b"],
  "Backup.keep": [(keep) => effectOf({ backup: { directory: "/b", keep } }), 1],
  "ClusterArgs.apiPort": [(apiPort) => effectOf({ apiPort }), 7443],
  "ClusterArgs.adopt": [(adopt) => effectOf({ adopt }), true],
  "HostFile.mode": [(mode) => effectOf({ controlPlane: { files: { "/etc/a": { content: "", mode } } } }), "0644"],
  "Hook.on": [(on) => hooked({ on }), "controlPlane"],
  "Hook.onFailure": [(onFailure) => hooked({ onFailure }), "warn"],
  "Maintenance.reboot": [(reboot) => effectOf({}, { maintenance: { id: "a", reboot } }), true],
  "NodeSettings.firewall": [(firewall) => hostSettings("worker", cluster(), { ...node(), firewall }), "open"],
  "Ssh.configFile": [(configFile) => cluster({ ssh: { configFile } }).ssh.user, true],
  "ArtifactsArgs.arch": [(arch) => listArtifacts({ version: "1.34.3", arch }), "arm64"],
};

const subnets = (name: "podSubnet" | "serviceSubnet", other: Bag) => (text: string) =>
  expect([cluster(), cluster({ networking: other })].flatMap(({ networking }) => networking[name])).to.deep.equal(
    valuesIn(text),
  );

async function identityOf(host: string) {
  const stack = new FakeStack();
  await stack.up({ controlPlanes: { a: { host } } });
  return stack.state[0]!.outputs.identity;
}

/** Defaults that are no single value. Each check matches the words that it is about. */
const DESCRIBED: Record<string, (text: string) => unknown> = {
  "Networking.podSubnet": subnets("podSubnet", { serviceSubnet: "fd00:1::/112" }),
  "Networking.serviceSubnet": subnets("serviceSubnet", { podSubnet: "fd00:1::/56" }),
  "UpstreamNetwork.version": (text) => {
    for (const [index, plugin] of (["flannel", "calico"] as const).entries())
      expect(manifestUrlOf(plugin)).to.equal(manifestUrlOf(plugin, String(valuesIn(text)[index])));
  },
  "Certificates.renewBefore": (text) => {
    const isDue = (validity: string, left: string) =>
      isRenewalDue(new Date(milliseconds(left)).toISOString(), { validity }, 0);
    expect(text).to.match(/^30 days, or a third/);
    expect([isDue("365d", "30d"), isDue("365d", "31d"), isDue("30d", "10d"), isDue("30d", "11d")]).to.deep.equal([
      true,
      false,
      true,
      false,
    ]);
  },
  "ClusterArgs.endpoint": (text) => {
    expect(text).to.include("loopback");
    expect(internalEndpoint(cluster().endpoint).host).to.equal("127.0.0.1");
  },
  "NodeSettings.taints": (text) => {
    const taints = (hasWorkers: boolean) =>
      nodeSettings("controlPlane", "a", { host: "192.0.2.1" }, { hasWorkers }).taints;
    expect(text).to.include("control planes of a cluster that has workers");
    expect([taints(true), taints(false), node().taints]).to.deep.equal([[CONTROL_PLANE_TAINT], [], []]);
  },
  "NodeArgs.nodeIp": async (text) => {
    expect(text).to.match(/^`host` if/);
    expect(await identityOf("h2")).to.include({ nodeIp: "10.213.0.12" });
  },
  "Ssh.hostKey": async (text) => {
    expect(text).to.include("first contact");
    expect(await identityOf("h2")).to.include({ hostKey: "ssh-ed25519 AAAAh2" });
  },
  "Ssh.agent": (text) => {
    expect(text).to.equal("`true` unless `privateKey` or `password` is set");
    const methods = (ssh: Ssh) =>
      new Logins(new Secrets()).loginOf("a", "ssh", givenRoute({ address: "a", ssh })).methods.map(({ type }) => type);
    const logins = [{}, { privateKey: utils.generateKeyPairSync("rsa", { bits: 1024 }).private }, { password: "p" }];
    const { env } = process;
    process.env = { ...env, SSH_AUTH_SOCK: "/never/opened" };
    const found = logins.map((ssh) => methods(ssh).includes("agent"));
    process.env = env;
    expect(found).to.deep.equal([true, false, false]);
  },
};

describe("the documented default", () => {
  const documented = documentedDefaults();

  it("is there for each argument that is checked here", () =>
    void expect([...documented.keys()]).to.include.members(Object.keys({ ...APPLIED, ...DESCRIBED })));

  for (const [argument, text] of documented)
    it(`of ${argument} is the real one`, async () => {
      if (DESCRIBED[argument]) return void (await DESCRIBED[argument](text));
      const [owner = "", name = ""] = argument.split(".");
      const [value] = valuesIn(text);
      expect(text).to.equal(`\`${JSON.stringify(value)}\``);
      if (!APPLIED[argument]) return void expect(PARSED[owner]?.()).to.have.property(name, value);
      const [effect, other] = APPLIED[argument];
      const withDefault = await effect(undefined as never);
      expect(await effect(value as never)).to.deep.equal(withDefault);
      expect(await effect(other as never)).not.to.deep.equal(withDefault);
    });
});
