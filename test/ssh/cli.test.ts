import { expect } from "chai";
import { cli } from "../support/cli";

describe("the command line", () => {
  it("has help", async () => {
    const { code, stdout } = await cli("discover", "--help");
    expect([code, stdout.split(" ")[0]]).to.deep.equal([0, "Usage:"]);
  });

  const wrong = [
    [],
    ["discover"],
    ["find", "host"],
    ["discover", "--nope", "host"],
    ["discover", "a b"],
    ["discover", "-i", "/nowhere", "host"],
  ];
  for (const args of wrong)
    it(`exits with 2 on "${args.join(" ")}"`, async () => {
      const { code, stdout, output } = await cli(...args);
      expect([code, stdout]).to.deep.equal([2, ""]);
      expect(output).to.include("--help");
    });
});
