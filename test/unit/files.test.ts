import { join } from "node:path";
import { expect } from "chai";
import { tmpdir } from "node:os";
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { installBundles } from "../../provider/runtime/bundle";
import { readIfExists } from "../../provider/runtime/reads";
import { writeChanged } from "../../provider/scripts/files";
import { sh } from "../../provider/scripts/script";
import { localRemote } from "../support/local-remote";

describe("files on a machine", () => {
  const remote = localRemote();
  let dir: string;
  beforeEach(() => (dir = mkdtempSync(join(tmpdir(), "files-"))));
  afterEach(() => rmSync(dir, { recursive: true }));

  it("are each present, absent or failed, although one command reads them all", async () => {
    const contents = {
      plain: "a\n\n",
      empty: "",
      "odd 'name": "b",
      mimic: `cat: ${dir}/plain: No such file or directory\n`,
    };
    for (const [name, content] of Object.entries(contents)) writeFileSync(join(dir, name), content);
    mkdirSync(join(dir, "folder"));
    const names = [...Object.keys(contents), "plain", "absent", "odd absent", "folder", "plain/below"];
    const read = (name: string) => readIfExists(remote, join(dir, name)).catch(() => "failed");
    const expected = [...Object.values(contents), "a\n\n", undefined, undefined, "failed", "failed"];
    expect(await Promise.all(names.map(read))).to.deep.equal(expected);
  });

  it("are written with their modes, never through a link that stands for a draft, and only if they differ", async () => {
    const files = [
      { path: join(dir, "new folder/.a.draft"), content: "a" },
      { path: join(dir, "secret"), content: "$(b)", mode: "600" },
      { path: join(dir, "tool"), content: "c", mode: "755" },
    ];
    symlinkSync(join(dir, "elsewhere"), join(dir, ".secret.draft"));
    await remote.run("write", writeChanged(files));
    const found = files.map(({ path }) => [readFileSync(path, "utf8"), (statSync(path).mode & 0o777).toString(8)]);
    expect(found).to.deep.equal(files.map(({ content, mode = "644" }) => [content, mode]));
    expect(readdirSync(dir)).to.have.members(["new folder", "secret", "tool"]);
    const inodes = () => files.map(({ path }) => statSync(path).ino);
    const before = inodes();
    await remote.run("write", writeChanged(files));
    expect(inodes()).to.deep.equal(before);
  });

  it("name the step of a bundle that fails, and start no later one", async () => {
    const bundles = [
      { name: "start one", activate: sh`printf x` },
      { name: "start two", activate: sh`echo broken >&2; false; :` },
      { name: "start three", activate: sh`: >${join(dir, "three")}` },
    ];
    expect(await installBundles(remote, bundles).catch((error: Error) => error.message)).to.match(/start two: broken/);
    expect(readdirSync(dir)).to.deep.equal([]);
  });
});
