// The package as a user gets it, outside the checkout. Needs the npm registry.
import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { expect } from "chai";
import { condaPrefix } from "../../lab/build/cache";
import { kubernetesPrograms } from "../../lab/build/mirror";
import { exec } from "../../lab/exec";
import { h2 } from "../../lab/host";
import { labSettings } from "../../lab/lab";
import { CHECKOUT, KEY_FILE, KUBERNETES, NETWORK } from "../../lab/settings";
import { Kube } from "../../support/kube";
import { samplesIn } from "../../support/manual";
import { program } from "../../support/program";
import { scenario } from "../../support/scenario";
import { pulumiEnvironment, Stack } from "../../support/stack";

const PAGE = "docs/getting-started.md";
const npm = (cwd: string, args: string[], env = process.env) =>
  exec(["npm", ...args, "--no-audit", "--no-fund"], { cwd, env });

scenario("the installed package", { hosts: 2 }, () => {
  it("builds a cluster as Getting started says, from a git URL and with one copy of Pulumi", async () => {
    const home = mkdtempSync(join(tmpdir(), "pulumi-kubeadm-"));
    cpSync(KEY_FILE, join(home, "key"));
    const env = await pulumiEnvironment(home);
    env.PATH = [env.PATH, await kubernetesPrograms(KUBERNETES)].join(delimiter);
    const [setUp, build] = samplesIn(PAGE, "sh") as [string, string];
    // Only what the page leaves to the reader: paths, addresses, and the closed network's mirror.
    const own = (text: string) =>
      text
        .replace("/path/to/pulumi-kubeadm", CHECKOUT)
        .replace("~/.ssh/id_ed25519", join(home, "key"))
        .replaceAll("192.0.2", NETWORK)
        .replace("  ssh:", `  ...${JSON.stringify(labSettings())},\n$&`);
    const [project, run] = [
      join(home, "cluster"),
      (cwd: string, script: string) => exec(["bash", "-ec", script], { cwd, env }),
    ];
    await run(home, own(setUp));
    writeFileSync(join(project, "index.ts"), own(samplesIn(PAGE, "ts")[0]!));
    expect(await run(project, build)).to.match(/h1 +Ready[^]*h2 +Ready/);
    expect((await npm(project, ["ls", "--parseable", "--all", "@pulumi/pulumi"])).trim().split("\n")).to.have.length(1);
    expect(await run(project, "npx --offline pulumi-kubeadm discover --help")).to.include("Usage:");
    await run(project, "pulumi destroy --yes --skip-preview");
    rmSync(home, { recursive: true });
  });

  it("builds one from `npm pack`, as an ES module on Node 24 with the newest SDK", async () => {
    const bin = join(await condaPrefix("node-24", ["nodejs=24"]), "bin");
    const stack = await Stack.create("pack", async (dir) => {
      const tarball = (await npm(CHECKOUT, ["pack", "--silent", "--pack-destination", dir])).trim().split("\n").at(-1)!;
      await npm(dir, ["install", `./${tarball}`, "@pulumi/pulumi@latest"], {
        ...process.env,
        PATH: bin + delimiter + process.env.PATH,
      });
    });
    stack.env.PATH = bin + delimiter + stack.env.PATH;
    const body = program({ controlPlanes: { cp: h2 }, after: "exports.node = process.version;" }).replaceAll(
      "exports.",
      "export const ",
    );
    writeFileSync(
      join(stack.dir, "index.mjs"),
      `import { Cluster, ControlPlaneNode, CniConfig } from "pulumi-kubeadm";\n${body}`,
    );
    writeFileSync(join(stack.dir, "Pulumi.yaml"), stack.read("Pulumi.yaml").replace("index.js", "index.mjs"));
    expect((await stack.run("preview")).output).to.match(/node *: "v24/);
    await stack.up();
    expect(await (await Kube.of(stack)).readiness()).to.deep.equal({ h2: true });
    stack.remove();
  });
});
