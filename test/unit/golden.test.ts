// What is rendered for a host must not change unnoticed: a different text restarts things, or shows as drift.
// After a change that is meant, and that has its migration, run this with UPDATE_GOLDEN=1.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { expect } from "chai";
import { FakeStack } from "../fake/stack";
import { CASES, claimedWorld, renderedFiles } from "../golden/cases";

function filesIn(dir: string) {
  const paths = readdirSync(dir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
  return new Map(paths.map((path) => [relative(dir, path), readFileSync(path, "utf8")]));
}

function replaceFiles(dir: string, files: Map<string, string>) {
  rmSync(dir, { recursive: true, force: true });
  for (const [path, content] of files) {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), content);
  }
}

describe("the files that are rendered for a host", () => {
  for (const [name, testCase] of Object.entries(CASES))
    it(`are the golden files: ${name}`, async () => {
      const [stack, dir] = [new FakeStack(claimedWorld()), join(__dirname, "../golden/files", name)];
      await testCase.run(stack);
      const rendered = renderedFiles(stack, testCase.shown);
      if (process.env.UPDATE_GOLDEN) replaceFiles(dir, rendered);
      const golden = filesIn(dir);
      expect([...rendered.keys()]).to.have.members([...golden.keys()]);
      for (const [path, content] of golden) expect(rendered.get(path), path).to.equal(content);
    });
});
