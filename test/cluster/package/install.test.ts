// The package as a user gets it, outside the checkout. Needs the npm registry.
import { writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect } from "chai";
import { condaPrefix } from "../../lab/build/cache";
import { exec } from "../../lab/exec";
import { h1, h2 } from "../../lab/host";
import { CHECKOUT } from "../../lab/settings";
import { Kube } from "../../support/kube";
import { program } from "../../support/program";
import { scenario } from "../../support/scenario";
import { Stack } from "../../support/stack";

const npm = (cwd: string, args: string[], env = process.env) =>
  exec(["npm", ...args, "--no-audit", "--no-fund"], { cwd, env });

scenario("the installed package", { hosts: 2 }, () => {
  async function expectCluster(stack: Stack, host: string) {
    await stack.up();
    expect(await (await Kube.of(stack)).readiness()).to.deep.equal({ [host]: true });
    await stack.destroy();
    stack.remove();
  }

  it("builds a cluster from a git URL, with one copy of Pulumi", async () => {
    const stack = await Stack.create(
      "git",
      async (dir) => void (await npm(dir, ["install", `git+file://${CHECKOUT}`, "@pulumi/pulumi@3.248.0"])),
    );
    expect((await npm(stack.dir, ["ls", "--parseable", "--all", "@pulumi/pulumi"])).trim().split("\n")).to.have.length(
      1,
    );
    await expectCluster(stack.write(program({ controlPlanes: { cp: h1 } })), "h1");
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
    await expectCluster(stack, "h2");
  });
});
