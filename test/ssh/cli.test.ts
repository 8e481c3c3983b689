import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { attempt } from "../lab/exec";
import { CHECKOUT } from "../lab/settings";
import { cli, MAIN } from "../support/cli";

describe("the command line", () => {
  for (const command of ["discover", "check", "status", "support", "tunnel"])
    it(`has help for ${command}, with its exit codes`, async () => {
      const { code, stdout } = await cli(command, "--help");
      expect(code).to.equal(0);
      expect(stdout).to.include(`Usage: pulumi-kubeadm ${command}`).and.include("It exits with");
    });

  it("has the package's version", async () => {
    const { version } = JSON.parse(readFileSync(join(CHECKOUT, "package.json"), "utf8")) as { version: string };
    expect(await cli("--version")).to.include({ code: 0, stdout: `${version}\n` });
  });

  it("exits with 3 where there is no stack to read", async () => {
    const { code, output } = await attempt([process.execPath, MAIN, "status"], { env: { PATH: "/nowhere" } });
    expect(output).to.include("`pulumi` is not on PATH");
    expect(code).to.equal(3);
  });

  const wrong = [
    [],
    ["discover"],
    ["find", "host"],
    ["discover", "--nope", "host"],
    ["discover", "a b"],
    ["check"],
    ["check", "--kubernetes", "1.2", "host"],
    ["status", "extra"],
    ["support", "--output", "/nowhere/a.tar.gz"],
    ["tunnel", "kubectl"],
    ["tunnel", "--port", "x"],
    ["discover", "-i", "/nowhere", "host"],
  ];
  for (const args of wrong)
    it(`exits with 2 on "${args.join(" ")}"`, async () => {
      const { code, stdout, output } = await cli(...args);
      expect([code, stdout]).to.deep.equal([2, ""]);
      expect(output).to.include("--help");
    });
});
