import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { expect } from "chai";
import { storedBackup } from "../../provider/config/backup";
import { nodeSettings } from "../../provider/config/node-settings";
import { parseCluster } from "../../provider/config/settings";
import { archivesToHandOn, latestArchive, parseArchiveNames } from "../../provider/plan/archives";
import { withKeptBackup } from "../../provider/plan/kept";
import { decrypted, encrypted } from "../../provider/runtime/age";
import { sh, using } from "../../provider/scripts/script";
import { clusterSettings } from "../support/settings";

const RECIPIENT = `age1${"q".repeat(58)}`;
const s3 = { bucket: "bucket", accessKeyId: "id", secretAccessKey: "secret" };
const settings = (args: object) => clusterSettings("c", { version: "1.34.3", ...args });
/** `time` is a day of December and an hour, such as "26T02". */
const named = (time: string, stem = "0000aaaa-cp") => `${stem}-202612${time}0000Z.tar.gz`;

describe("the backups of a control plane", () => {
  const [directory, hourly] = ["/var/backups/kubernetes", "hourly"];
  const cases: [string, object, object, object | undefined][] = [
    ["are hourly by default", {}, {}, { directory, schedule: hourly }],
    ["are off with false, whatever it keeps", { backup: false }, { directory: "/k" }, undefined],
    ["are off while etcd is a service", { etcd: { hostService: true } }, {}, undefined],
    [
      "keep an adopted schedule",
      { backup: { keep: 2 } },
      { directory: "/k", schedule: "weekly" },
      { directory: "/k", schedule: "weekly", keep: 2 },
    ],
  ];
  for (const [title, args, backup, expected] of cases)
    it(title, () => void expect(withKeptBackup({ backup }, storedBackup(settings(args)))).to.deep.equal(expected));

  it("stay as they are while the state is an earlier release's", () =>
    void expect([undefined, { directory: "/k" }].map((stored) => withKeptBackup({}, stored))).to.deep.equal([
      undefined,
      { directory: "/k", schedule: "daily" },
    ]));

  const refused: [object, RegExp][] = [
    [{ backup: { upload: "cp -t /a" } }, /backup.upload sends off the cluster's keys/],
    [{ backup: { s3 } }, /backup.s3 sends off the cluster's keys/],
    [{ backup: { s3: { bucket: "bucket" }, encryptTo: false } }, /backup.s3.accessKeyId is required/],
    [{ backup: { s3: { ...s3, bucket: "s3://bucket" }, encryptTo: false } }, /with no s3:/],
    [{ backup: { encryptTo: ["AGE-SECRET-KEY-1ABC"] } }, /^(?!.*1ABC).*is not an age recipient/],
    [{ restore: { id: "a", from: { s3: "latest" } } }, /reads the store of backup.s3/],
  ];
  for (const [args, cause] of refused)
    it(`refuse ${JSON.stringify(args)}`, () => void expect(() => settings(args)).to.throw(cause));

  it("are pruned to the newest and the last of as many days, not counting any from the future", () => {
    const times = ["30T00", "29T00", "27T03", "27T02", "27T01", "26T23", "26T22", "25T23"];
    const others = [named("01T00", "0000aaaa-cp-2"), "notes.txt"];
    const call = sh`stem=0000aaaa-cp now=20261227T030000Z; expired 2`;
    const expiredOf = (suffix: string) =>
      execFileSync("sh", ["-euc", using("backup", call).text], {
        input: [...others, ...times.map((time) => named(time) + suffix)].join("\n"),
        encoding: "utf8",
      });
    for (const suffix of ["", ".age"])
      expect(expiredOf(suffix)).to.equal(
        ["27T01", "26T22", "25T23"].map((time) => `${named(time)}${suffix}\n`).join(""),
      );
  });
});

describe("an argument with required keys", () => {
  it("takes them from a class and its cluster together", () => {
    const clusterClass = { backup: { directory: "/k", s3: { bucket: "bucket" } } };
    const backup = { upload: "up", encryptTo: [RECIPIENT], s3: { accessKeyId: "id", secretAccessKey: "secret" } };
    expect(settings({ clusterClass, backup }).backup).to.deep.equal({ ...backup, directory: "/k", s3 });
  });

  const nodeDefaults = { files: { "/etc/a": { content: "a" } }, hooks: { afterJoin: { a: { run: "a" } } } };
  const worker = (args: object) =>
    nodeSettings(
      "worker",
      "w",
      { host: "192.0.2.1", ...args },
      { cluster: parseCluster("c", { version: "1.34.3", nodeDefaults }) },
    );

  it("takes them from nodeDefaults and a node together", () => {
    const { files, hooks } = worker({
      files: { "/etc/a": { mode: "644" } },
      hooks: { afterJoin: { a: { timeout: "1m" } } },
    });
    expect([files["/etc/a"], hooks.afterJoin?.a?.run]).to.deep.equal([{ content: "a", mode: "644" }, "a"]);
  });

  it("is refused if no layer has one", () =>
    void expect(() => worker({ files: { "/etc/b": { mode: "644" } }, maintenance: { reboot: true } })).to.throw(
      /files\["\/etc\/b"\].content is required.\n.*maintenance.id is required/,
    ));
});

describe("the archives that a control plane hands on", () => {
  const cases: [string, string[], string[]][] = [
    ["are all, newest first, if the heir has none", [], ["03T00", "02T00", "01T00"]],
    ["are none if the heir has each day", ["01T00", "02T05", "03T01"], []],
    ["are those of the days that the heir has missed", ["01T00", "03T01"], ["02T00"]],
    ["are those before and after the heir's", ["02T00"], ["03T00", "01T00"]],
  ];
  const parsed = (times: string[]) => parseArchiveNames(times.map((time) => named(time)));
  for (const [title, held, expected] of cases)
    it(title, () => {
      const chosen = archivesToHandOn(parsed(["01T00", "02T00", "03T00"]), parsed(held));
      expect(chosen.map(({ name }) => name)).to.deep.equal(expected.map((time) => named(time)));
    });
});

describe("the latest archive in a store", () => {
  const [old, newest, foreign] = [named("01T00", "0000aaaa-z"), `${named("02T00")}.age`, named("03T00", "1111bbbb-cp")];

  const now = Date.parse("2026-12-04");

  it("is not guessed if a wrong clock has dated one", () =>
    void expect(latestArchive([newest, named("30T00")], now))
      .to.include("in the future")
      .and.include(newest));

  it("is the cluster's newest, of any node", () =>
    void expect(latestArchive([newest, foreign, old], now, "0000aaaa-")).to.include({
      name: newest,
      takenAt: "2026-12-02T00:00:00.000Z",
    }));

  it("is not guessed among several clusters", () =>
    void expect(latestArchive([newest, foreign, old], now))
      .to.include("several clusters")
      .and.include(newest)
      .and.include(foreign));
});

describe("an encrypted archive", () => {
  it("opens with a key file as Windows saves it, and not once it is cut short", async () => {
    const age = await import("age-encryption");
    const [key, plain] = [await age.generateIdentity(), randomBytes(3e6)];
    const sealed = await buffer(encrypted(Readable.from([plain]), [await age.identityToRecipient(key)]));
    const open = (bytes: Buffer) => buffer(decrypted(Readable.from([bytes]), `\ufeff# created\r\n${key}\r\n`));
    expect((await open(sealed)).equals(plain)).to.equal(true);
    expect(await open(sealed.subarray(0, 1e6)).catch((error: unknown) => error)).to.be.an("error");
  });
});
