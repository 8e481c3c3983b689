import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { managed } from "../../provider/runtime/managed";
import { convergeIndependent, driftOf } from "../../provider/runtime/step";
import { formerHaproxyConfig } from "../../provider/stored/former-files";
import { localRemote } from "../support/local-remote";

const local = localRemote();

describe("a managed file that an earlier release wrote differently", () => {
  let dir: string;
  beforeEach(() => (dir = mkdtempSync(join(tmpdir(), "outdated-"))));
  afterEach(() => rmSync(dir, { recursive: true }));

  const cases = [
    { name: "is settled with today's content", found: "new", isDrift: false, isApplied: false },
    { name: "is replaced, but is no drift, with the former content", found: "old", isDrift: false, isApplied: true },
    { name: "is drift with any other content", found: "edited", isDrift: true, isApplied: true },
    { name: "is drift when missing", found: undefined, isDrift: true, isApplied: true },
  ];
  for (const { name, found, isDrift, isApplied } of cases) {
    it(name, async () => {
      const path = join(dir, "file");
      if (found) writeFileSync(path, found, { mode: 0o600 });
      let hasApplied = false;
      const step = {
        ...managed(local, {
          name: "set the proxy",
          files: [{ path, content: "new", formerly: ["old"], mode: "600" }],
        }),
        apply: () => Promise.resolve(void (hasApplied = true)),
      };
      expect(await driftOf([step])).to.deep.equal(isDrift ? [`${path} is missing or differs`] : []);
      await convergeIndependent(local, [step]);
      expect(hasApplied).to.equal(isApplied);
    });
  }
});

describe("the former haproxy.cfg", () => {
  it("is what the released hosts have", () => {
    const archive = join(__dirname, "../fixtures/format-1/h2.tar.gz");
    const stored = execFileSync("tar", ["-xzOf", archive, "etc/pulumi-kubeadm/haproxy.cfg"], { encoding: "utf8" });
    expect(formerHaproxyConfig(["10.213.0.11"])).to.equal(stored);
  });
});
