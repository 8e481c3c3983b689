import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { attempt } from "../lab/exec";
import { CHECKOUT } from "../lab/settings";
import { GENERATED_PAGES, samplesIn } from "../support/manual";

const docs = readdirSync(join(CHECKOUT, "docs")).filter(
  (name) => name.endsWith(".md") && !GENERATED_PAGES.includes(name),
);
const pages = ["README.md", "CONTRIBUTING.md", ...docs.map((name) => `docs/${name}`)];
const REFERENCE = "docs/reference.md";
const read = (page: string) => readFileSync(join(CHECKOUT, page), "utf8");

/** What a sample that is no whole program takes as given. */
const CONTEXT = `import * as kubernetes from "@pulumi/kubernetes";
import { Config } from "@pulumi/pulumi";
import { readFileSync } from "node:fs";
import { Addon, Cluster, ClusterUser, CniConfig, ControlPlaneNode, NodePool, WorkerNode, loadClusterClass } from "pulumi-kubeadm";
import type { ClusterClass, Dict, HealthCheck, Hooks, HostFile, Install, PoolSettings, Ssh } from "pulumi-kubeadm";
declare const cluster: Cluster, ssh: Ssh;
declare const makeVm: (name: string, spec: object) => { address: string; id: string };`;

describe("the manual", function () {
  this.timeout(5 * 60_000).slow(0);

  it("has samples and examples that compile", async () => {
    const dir = join(CHECKOUT, "temp/samples");
    rmSync(dir, { recursive: true, force: true });
    mkdirSync(dir, { recursive: true });
    // The reference has each class's @example, among its signatures.
    const samples = (page: string) =>
      samplesIn(page, "ts").filter((text) => page !== REFERENCE || /^new \w+\("/.test(text));
    for (const page of [...pages, REFERENCE])
      for (const [index, text] of samples(page).entries())
        writeFileSync(
          join(dir, `${page.replace(/\W/g, "-")}-${index}.ts`),
          text.startsWith("import") ? text : `${CONTEXT}\n{\n${text}}`,
        );
    const compilerOptions = { rootDir: "../..", noUnusedLocals: false };
    writeFileSync(
      join(dir, "tsconfig.json"),
      JSON.stringify({ extends: "../../examples/tsconfig.json", compilerOptions, include: [".", "../../examples"] }),
    );
    expect(await attempt([join(CHECKOUT, "node_modules/.bin/tsc"), "-p", dir])).to.include({ code: 0, output: "" });
  });

  it("has links that lead somewhere", () => {
    const anchors = (page: string) =>
      [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
        title!
          .toLowerCase()
          .replace(/[^\w -]/g, "")
          .replaceAll(" ", "-"),
      );
    const broken = pages.flatMap((page) =>
      [...read(page).matchAll(/\]\(([^):#]*)(?:#([\w-]+))?\)/g)].flatMap(([link, path, anchor]) => {
        const target = path ? join(dirname(page), path) : page;
        return existsSync(join(CHECKOUT, target)) && (!anchor || anchors(target).includes(anchor))
          ? []
          : [`${page}: ${link}`];
      }),
    );
    expect(broken).to.deep.equal([]);
  });

  it("lists errors that the code has", () => {
    const files = ["provider", "sdk"].flatMap((dir) =>
      readdirSync(join(CHECKOUT, dir), { recursive: true, encoding: "utf8" }).map((name) => join(dir, name)),
    );
    const source = files
      .filter((name) => name.endsWith(".ts"))
      .map(read)
      .join("\n")
      .replace(/^\s*(\/\/|\/\*\*|\*).*$/gm, "");
    const tables = read("docs/troubleshooting.md") + read("docs/restore.md").split("## If it is refused")[1]!;
    const quoted = [...tables.matchAll(/^\| `([^`]+?)(?: …)?`/gm)].map(([, text]) => text!);
    expect(quoted).to.have.length.above(10);
    expect(quoted.filter((text) => !source.includes(text))).to.deep.equal([]);
  });
});
