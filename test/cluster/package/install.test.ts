// The package as a user gets it, outside the checkout. Needs the npm registry.
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { expect } from "chai";
import { omit } from "../../../provider/config/values/objects";
import { NEWEST_TESTED } from "../../../provider/config/values/versions";
import { pushMetricsServer } from "../../lab/build/add-ons";
import { kubernetesPrograms } from "../../lab/build/mirror";
import { currentNodejs } from "../../lab/engine";
import { attempt, exec } from "../../lab/exec";
import { h2 } from "../../lab/host";
import { labSettings } from "../../lab/lab";
import { KUBERNETES } from "../../lab/releases";
import { CHECKOUT, KEY_FILE, NETWORK } from "../../lab/settings";
import { Kube } from "../../support/kube";
import { samplesIn } from "../../support/manual";
import { program } from "../../support/program";
import { scenario } from "../../support/scenario";
import { pulumiEnvironment, Stack } from "../../support/stack";

const PAGE = "docs/getting-started.md";
const npm = (cwd: string, args: string[], env = process.env) =>
  exec(["npm", ...args, "--no-audit", "--no-fund"], { cwd, env });

/** A new user's home. `own` changes only what a page leaves to its reader: paths, addresses, and a class with the lab's mirror and cgroups. */
async function newReader() {
  const home = mkdtempSync(join(tmpdir(), "pulumi-kubeadm-"));
  cpSync(KEY_FILE, join(home, "key"));
  // Only a cluster takes acceptRisks, and no page here upgrades one.
  const labClass = { ...omit(labSettings(), ["acceptRisks"]), version: KUBERNETES };
  writeFileSync(join(home, "lab.json"), JSON.stringify(labClass));
  const env = await pulumiEnvironment(home);
  env.PATH = [env.PATH, await kubernetesPrograms(KUBERNETES)].join(delimiter);
  const own = (text: string) =>
    text
      .replace("/path/to/pulumi-kubeadm", CHECKOUT)
      .replaceAll("~/.ssh/id_ed25519", join(home, "key"))
      .replaceAll("~/.kube", join(home, "kube"))
      .replaceAll("192.0.2", NETWORK)
      .replaceAll(NEWEST_TESTED, KUBERNETES)
      .replace(/^ssh /m, "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null ")
      .replace("pulumi-kubeadm check", `$& --class ${join(home, "lab.json")}`)
      .replace(/^ +ssh:/m, `  clusterClass: ${JSON.stringify(labClass)},\n$&`);
  const project = join(home, "cluster");
  async function run(script: string, cwd = project): Promise<string> {
    const { code, output } = await attempt(["bash", "-ec", own(script)], { cwd, env });
    expect(code, `${script}\n${output}`).to.equal(0);
    return output;
  }
  const save = (page: string) => writeFileSync(join(project, "index.ts"), own(samplesIn(page, "ts")[0]!));
  return { home, project, env, run, save };
}

describe("the first commands of Getting started", function () {
  this.timeout(15 * 60_000).slow(0);

  for (const tool of ["npm@10", "npm@12", "pnpm@latest"])
    it(`give a project that previews, with ${tool}`, async () => {
      const { home, env, run, save } = await newReader();
      env.PATH = [join(home, "tools/node_modules/.bin"), await currentNodejs(), env.PATH].join(delimiter);
      await npm(home, ["install", "--prefix", "tools", tool]);
      const setUp = samplesIn(PAGE, "sh")[0]!;
      await run(
        tool.startsWith("pnpm")
          ? setUp.replace(
              "npm install",
              `${/`(echo .* pnpm-workspace.yaml)`/.exec(readFileSync(join(CHECKOUT, PAGE), "utf8"))![1]}; pnpm add`,
            )
          : setUp,
        home,
      );
      save(PAGE);
      expect(await run("pulumi preview"))
        .to.include('Cluster "dev" will change')
        .and.not.include("index.js");
      rmSync(home, { recursive: true });
    });
});

scenario("the installed package", { hosts: 5 }, () => {
  let reader: Awaited<ReturnType<typeof newReader>>;
  after(() => reader && rmSync(reader.home, { recursive: true }));

  it("builds a cluster as Getting started says, with one copy of Pulumi", async () => {
    const { home, project, run, save } = (reader = await newReader());
    const [setUp, check, build, kubeconfig] = samplesIn(PAGE, "sh") as [string, string, string, string];
    await run(setUp, home);
    expect(await run(check)).to.match(/any node\n.*any node/);
    save(PAGE);
    expect(await run(build)).to.match(/: healthy[^]*h1 +Ready[^]*h2 +Ready/);
    expect(await run(kubeconfig)).to.match(/h2 +Ready/);
    expect((await npm(project, ["ls", "--parseable", "--all", "@pulumi/pulumi"])).trim().split("\n")).to.have.length(1);
    await run("pulumi destroy --yes --skip-preview");
  });

  it("has every file that its manual links to, and types that TypeScript 5.0 reads", async () => {
    const installed = join(reader.project, "node_modules/pulumi-kubeadm");
    const pages = [
      "README.md",
      ...readdirSync(join(installed, "docs"))
        .filter((name) => name.endsWith(".md"))
        .map((name) => `docs/${name}`),
    ];
    const links = pages.flatMap((page) =>
      [...readFileSync(join(installed, page), "utf8").matchAll(/\]\(([^):#]+)[#)]/g)].map(([, path]) =>
        join(installed, dirname(page), path!),
      ),
    );
    expect(links).to.have.length.above(50);
    expect(links.filter((path) => !existsSync(path))).to.deep.equal([]);
    await reader.run("npx --yes --package typescript@5.0 tsc --noEmit --skipLibCheck");
  });

  it("builds a cluster as the production page says", async () => {
    const { run, save } = reader;
    const [setUp, ...rest] = samplesIn("docs/production.md", "sh") as [string, ...string[]];
    await pushMetricsServer();
    await run(setUp);
    save("docs/production.md");
    const outputs: string[] = [];
    for (const script of rest) outputs.push(await run(script));
    expect(outputs[0]).to.match(/: healthy[^]*Last backup .* on cp-1/);
    expect(outputs[1]).to.include('"healthy": true');
    expect(outputs[2]).not.to.match(/will change|updated/);
    expect(await run("! pulumi destroy --yes")).to.include("protect");
    await run("pulumi state unprotect --all --yes; pulumi destroy --yes --skip-preview");
  });

  it("builds one from `npm pack`, as an ES module on Node 24 with the newest SDK", async () => {
    const bin = await currentNodejs();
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
