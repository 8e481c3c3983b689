import fc from "fast-check";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect } from "chai";
import type { MemberContext } from "../../provider/clients/node-context";
import { scheduleBackups } from "../../provider/components/backup/schedule";
import { backupScript } from "../../provider/components/backup/script";
import { hostSettings } from "../../provider/config/host";
import { nodeSettings } from "../../provider/config/node-settings";
import type { ClusterForControlPlane } from "../../provider/config/resource-inputs";
import type { Backup } from "../../provider/config/schema/backup";
import type { Bag } from "../../provider/config/values/objects";
import { configureBoot } from "../../provider/os/boot";
import { configureContainerd, configureRegistries, removeLogins } from "../../provider/os/containerd";
import { configureProxy } from "../../provider/os/proxy";
import { trustAuthorities } from "../../provider/os/trust";
import { keepHostSettings, keepTimers, readInstalled } from "../../provider/phases/installed-settings";
import { clusterArguments, type Discovery } from "../../provider/plan/discovery";
import { installedIn } from "../../provider/plan/installed";
import { type NamedSettings, stillKept, withKeptBackup } from "../../provider/plan/kept";
import { readKept } from "../../provider/runtime/kept-settings";
import { converge, driftOf } from "../../provider/runtime/step";
import type { Kept } from "../../provider/stored/adopted-settings";
import { withChecksum } from "../../provider/stored/backup-script";
import type { Identity } from "../../provider/stored/machine-record";
import { printProgram } from "../../sdk/cli/print-program";
import { localRemote } from "../support/local-remote";
import { holds } from "../support/seed";
import { clusterSettings } from "../support/settings";

const CLUSTER_ID = "sha256:75084d71388bdde222c9a55cbd857bf07fbf6871e18d49e1af6848a3a7fcc7e3";
const identity = { nodeName: "h1", nodeIp: "10.213.0.11" } as Identity;
const NO_FILES = {
  mirrors: "",
  containerd: "",
  trustedCAs: "",
  proxy: "",
  bootScript: "",
  sysctls: "",
  backupScript: "",
  backupTimer: "",
};

describe("what an adopted machine keeps", () => {
  const backup = { directory: "/b", upload: "up" };
  const cases: [string, Kept, NamedSettings, Kept][] = [
    [
      "stays while nothing is named",
      { proxy: true, backup },
      { proxy: undefined, backup: undefined },
      { proxy: true, backup },
    ],
    [
      "goes by registry",
      { mirrors: { a: "1", b: "2" } },
      { mirrors: { a: [], b: undefined } },
      { mirrors: { b: "2" } },
    ],
    ["goes by alias", { hostAliases: { a: "1", b: "2" } }, { hostAliases: { a: "3" } }, { hostAliases: { b: "2" } }],
    ["goes with an empty list of authorities", { trustedCAs: ["pem"] }, { trustedCAs: [] }, {}],
    [
      "includes an upload that backup leaves out",
      { backup },
      { backup: { directory: "/c" } },
      { backup: { upload: "up" } },
    ],
    ["loses the upload when backup is taken out", { backup: { upload: "up" } }, { backup: undefined }, {}],
    ["ignores the settings of other steps", { backup: { upload: "up" } }, { proxy: {} }, { backup: { upload: "up" } }],
    [
      "goes by containerd's key, and includes an empty list",
      { containerdConfig: "a = []\n[t]\nb = 1\n" },
      { containerdConfig: "[t]\nb = 2" },
      { containerdConfig: "a = []\n" },
    ],
  ];
  for (const [name, kept, named, expected] of cases)
    it(name, () => void expect(stillKept(kept, named)).to.deep.equal(expected));

  it("is nothing on a machine that has none of our files", () => void expect(installedIn(NO_FILES)).to.deep.equal({}));

  it("gives the same backup script again", () => {
    const text = fc
      .array(fc.constantFrom("'", "\\", " ", "a", "$1", '"', "; cd ", " >upload"))
      .map((parts) => parts.join(""));
    const scriptOf = (given: Backup & { directory: string }) => `${backupScript(given, CLUSTER_ID, identity).text}\n`;
    const offsite = (word: string, keep: number) =>
      keep % 2
        ? { encryptTo: ["age1a", "age1b"], s3: { bucket: "b", keep, accessKeyId: "id", secretAccessKey: `k${word}` } }
        : {};
    return holds(
      fc.property(text, fc.array(text), fc.integer({ min: 1, max: 999 }), (path, upload, keep) => {
        const script = scriptOf({ directory: `/${path}`, upload: upload.join("\n"), keep, ...offsite(path, keep) });
        const found = installedIn({ ...NO_FILES, backupScript: script, backupTimer: "OnCalendar=daily\n" });
        expect(scriptOf(withKeptBackup(found, undefined)!)).to.equal(script);
      }),
    );
  });
});

describe("a machine of the first release, unpacked in a folder", function () {
  this.timeout(60_000).slow(10_000);
  let root: string;
  const read = (path: string) => readFileSync(join(root, path), "utf8");
  function write(path: string, content: string, mode = 0o644) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content, { mode });
  }

  /** Scripts get the folder's paths, and stand-ins for the programs that would act on this machine. */
  const remote = localRemote(() => root);

  const hostOf = (install: Bag = {}) =>
    hostSettings(
      "controlPlane",
      clusterSettings("lab", { version: "1.34.3", install }),
      nodeSettings("controlPlane", "cp", { host: identity.nodeIp }),
    );
  const timer = (backup?: Backup) =>
    scheduleBackups({
      remote,
      clusterId: CLUSTER_ID,
      machine: { identity },
      cluster: { backup },
    } as MemberContext<ClusterForControlPlane>);
  const containerd = (install?: Bag) =>
    configureContainerd(remote, hostOf(install).cluster, () => Promise.resolve("registry.k8s.io/pause:3.10.1"));
  const drift = (host = hostOf()) =>
    driftOf([
      trustAuthorities(remote, undefined),
      configureProxy(remote, host, identity),
      configureBoot(remote, host),
      configureRegistries(remote, host.cluster.install),
      containerd(),
      timer(),
    ]);
  async function adopt() {
    await keepHostSettings(remote, hostOf());
    await keepTimers(remote, { certificates: {} } as never);
  }

  beforeEach(() => {
    root = mkdtempSync(join(tmpdir(), "pulumi-kubeadm-"));
    const archive = join(__dirname, "../fixtures/format-1/h1.tar.gz");
    execFileSync("tar", ["-xpzf", archive, "-C", root, "etc", "var/lib/pulumi-kubeadm"]);
    const printed = { systemctl: "", sysctl: "1", wc: "1", containerd: "v2.1.4", ctr: "grpc.v1 cri - ok" };
    for (const [name, text] of Object.entries(printed)) write(`bin/${name}`, `#!/bin/sh\necho ${text}\n`, 0o755);
    // The archive lacks these two.
    write("etc/hosts", "");
    write(
      "etc/systemd/networkd.conf.d/50-pulumi-kubeadm.conf",
      "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n",
    );
  });
  afterEach(() => rmSync(root, { recursive: true, force: true }));

  it("differs from a bare program, unless that has adopted it", async () => {
    const alias = "192.0.2.5 db.example # pulumi-kubeadm";
    write("etc/hosts", `${alias}\n`);
    const script = read("etc/pulumi-kubeadm/host.sh").replace(/.*swapoff.*\n/, "");
    write(
      "etc/pulumi-kubeadm/host.sh",
      script.replace("= ''", `= '${alias}'`).replace(`  "$others"`, ` '${alias}' "$others"`),
    );
    write("etc/pulumi-kubeadm/proxy.env", 'http_proxy="http://me:proxySesame@proxy"\n');
    write("etc/pulumi-kubeadm/trusted-cas.pem", read("etc/kubernetes/pki/ca.crt"));
    expect(await drift()).to.have.length(7);
    await adopt();
    expect(await drift()).to.deep.equal([]);
    expect(statSync(join(root, "var/lib/pulumi-kubeadm/kept.json")).mode & 0o777).to.equal(0o600);
    expect(read("var/lib/pulumi-kubeadm/kept.json")).not.to.include("proxySesame");
  });

  it("loses a setting that the program names and then takes out, and no other", async () => {
    await adopt();
    const install = { containerdConfig: '[plugins."io.containerd.cri.v1.runtime"]\nrestrict_oom_score_adj = true\n' };
    const before = read("etc/containerd/config.toml");
    await converge(remote, [containerd(install), timer({ directory: "/var/backups/kubernetes" })]);
    expect(read("etc/containerd/config.toml")).to.equal(before);
    expect(read("etc/systemd/system/pulumi-kubeadm-backup.timer")).to.include("yearly");
    await converge(remote, [containerd(), timer()]);
    expect(read("etc/containerd/config.toml")).not.to.include("restrict_oom_score_adj");
    expect(existsSync(join(root, "etc/pulumi-kubeadm/backup.sh"))).to.equal(false);
    expect(await readKept(remote)).to.have.keys("mirrors");
  });

  it("keeps a login through other changes, until it is given back", async () => {
    await converge(remote, [
      containerd({ registries: { "r.example": { username: "me", password: "registrySesame" } } }),
    ]);
    await adopt();
    await converge(remote, [containerd({ containerdConfig: "oom_score = 1" })]);
    expect(read("etc/containerd/config.toml")).to.include("registrySesame").and.include("oom_score = 1");
    expect(read("var/lib/pulumi-kubeadm/kept.json")).not.to.include("registrySesame");
    await removeLogins(remote, hostOf().cluster);
    expect(read("etc/containerd/config.toml")).not.to.include("registrySesame");
  });

  it("has a backup script that is no drift, until its settings or its text are edited", async () => {
    const [path, backup] = [
      "etc/pulumi-kubeadm/backup.sh",
      { directory: "/var/backups/kubernetes", schedule: "yearly" },
    ];
    const differs = [`${root}/${path} is missing or differs`];
    expect(await driftOf([timer(backup)])).to.deep.equal([]);
    expect(await driftOf([timer({ ...backup, keep: 8 })])).to.deep.equal(differs);
    const ofAnotherRelease = `# Another text.\n${backupScript(backup, CLUSTER_ID, identity).text}\n`;
    write(path, withChecksum(ofAnotherRelease));
    expect(await driftOf([timer(backup)])).to.deep.equal([]);
    write(path, withChecksum(ofAnotherRelease).replace("Another", "An edited"));
    expect(await driftOf([timer(backup)])).to.deep.equal(differs);
  });

  it("is not stripped when its list cannot be read", async () => {
    write("var/lib/pulumi-kubeadm/kept.json", "");
    expect(await drift().catch((error: Error) => error.message)).to.include("kept.json");
  });

  async function discovery(more: Kept = {}): Promise<Discovery> {
    const { configuration } = JSON.parse(read("var/lib/pulumi-kubeadm/pods.json")) as { configuration: Bag };
    const installed = { ...(await readInstalled(remote)), ...more };
    const managed = { installed, isPreinstalled: false, files: ["/etc/note"], kubelet: ["maxPods"], kubeletFlags: [] };
    const cluster = { server: "https://127.0.0.1:6444", address: identity.nodeIp, pods: {}, nodes: [], keepalived: "" };
    return { ...cluster, configuration, hasKubeProxy: true, isOurs: true, managed };
  }

  it("is described by valid arguments that have its mirrors and backups", async () => {
    const found = clusterArguments(await discovery());
    expect(found).to.deep.include({
      install: { registries: { "registry.k8s.io": { mirrors: ["http://10.213.0.3:5000"] } } },
      backup: { directory: "/var/backups/kubernetes", schedule: "yearly", keep: 7 },
    });
    expect(clusterSettings("lab", found).certificates.caValidity).to.equal("3153600000s");
  });

  it("is printed without secrets, and with the names of what is left out", async () => {
    const found = await discovery({
      mirrors: { "r.example": '[host."https://me:Sesame@mirror"]' },
      containerdConfig: 'token = "Sesame"',
      backup: { directory: "/b", upload: "curl -u me:Sesame" },
    });
    const printed = printProgram("lab", found, "h1", {});
    expect(printed).not.to.include("Sesame");
    for (const name of [
      "r.example",
      "containerdConfig",
      "backup.upload",
      "/etc/note",
      "maxPods",
      "install.source",
      "hooks",
    ])
      expect(printed).to.match(new RegExp(`^//.*${name}`, "m"));
  });

  it("is described by arguments that accept cgroup v1, if its kubelet does", async () => {
    const found = await discovery();
    expect(
      [true, false].map((allowsCgroupV1) => clusterArguments({ ...found, allowsCgroupV1 }).nodeDefaults),
    ).to.deep.equal([{ kubelet: { failCgroupV1: false } }, undefined]);
  });

  it("is printed with keepalived's interface only if that was chosen", async () => {
    const found = await discovery();
    const endpointOn = (link: string) =>
      clusterArguments({
        ...found,
        configuration: { ...found.configuration, controlPlaneEndpoint: "10.213.0.9:6443" },
        keepalived: `  interface ${link}\n  virtual_router_id 5\n`,
        links: "2: eth0    inet 10.213.0.11/24 brd\n3: eth1    inet 192.0.2.1/24 brd\n",
      }).endpoint as Bag;
    expect(["eth0", "eth1"].map((link) => endpointOn(link).interface)).to.deep.equal([undefined, "eth1"]);
  });
});
