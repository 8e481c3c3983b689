import { expect } from "chai";
import fc from "fast-check";
import {
  checkFits,
  missingKeys,
  readManifest,
  revisionBump,
  unpackedSize,
} from "../../provider/procedures/restore/archive-rules";
import { AUTHORITIES } from "../../provider/stored/archive";
import { holds } from "../support/seed";
import { clusterSettings } from "../support/settings";

const entry = (name: string, type = "-") => `${type}rw------- 0/0      10 2026-01-01 00:00 ${name}`;

describe("an archive's entries", () => {
  it("may be files and folders, also packed again by hand", () =>
    void expect(
      unpackedSize([entry("./", "d"), entry("./pki/", "d"), entry("./pki/ca.crt"), entry("etcd.db")]),
    ).to.equal(40));

  const bad = [
    entry("../x"),
    entry("/etc/passwd"),
    entry("pki/../../x"),
    entry("/", "d"),
    entry("a\\nb"),
    entry("pki -> /etc", "l"),
    entry("pki", "p"),
    entry("a link to b", "h"),
    "noise",
  ];
  for (const line of bad)
    it(`may not be ${line}`, () => void expect(() => unpackedSize([line])).to.throw("no plain file"));

  it("are limited in number", () =>
    void expect(() => unpackedSize(Array<string>(2001).fill(entry("a")))).to.throw("over 2000"));
});

describe("an archive's manifest", () => {
  const sums = new Map(
    ["etcd.db", "pods.json", ...AUTHORITIES.map((name) => `pki/${name}`)].map((path) => [path, "1"]),
  );
  const manifest = {
    clusterId: "ours",
    kubernetesVersion: "1.33.4",
    etcdImageTag: "3.5.21-0",
    revision: 5,
    createdAt: "",
    sha256: Object.fromEntries(sums),
  };
  const text = JSON.stringify({ format: 1, ...manifest });

  it("is read", () => void expect(readManifest(text, sums)).to.deep.equal(manifest));
  const unreadable: [string, string, typeof sums][] = [
    ["has no manifest.json", "", sums],
    ["has no manifest.json", "{{", sums],
    ["newer release", '{"format": 2}', sums],
    ["etcd.db does not match", text, new Map([...sums, ["etcd.db", "2"]])],
    ["lacks pki/sa.pub", text, new Map([...sums].slice(0, -1))],
  ];
  for (const [cause, given, found] of unreadable)
    it(`is refused: ${cause}`, () => void expect(() => readManifest(given, found)).to.throw(cause));

  const destinations: [object, string?][] = [
    [{ version: "1.33.4" }],
    [{ version: "1.34.3", clusterId: "ours" }],
    [{ version: "1.33.4", clusterId: "theirs" }, "another cluster"],
    [{ version: "1.33.3" }],
    [{ version: "1.32.9" }, "is of Kubernetes 1.33.4"],
    [{ version: "1.35.0" }, "is of Kubernetes 1.33.4"],
    [{ version: "1.33.4", etcdImageTag: "3.4.30-0" }, "is of etcd"],
  ];
  for (const [destination, cause] of destinations)
    it(`${cause ? "does not fit" : "fits"} ${JSON.stringify(destination)}`, () => {
      const fit = () => checkFits(manifest, { version: "", ...destination });
      if (cause) expect(fit).to.throw(cause);
      else expect(fit).not.to.throw();
    });
});

describe("a restore", () => {
  const config = (...names: string[]) =>
    JSON.stringify({ providers: [{ aescbc: { keys: names.map((name) => ({ name, secret: name })) } }] });

  it("needs every key of the archive, and takes more", () =>
    void expect([
      missingKeys(config("a", "b"), config("c", "a")),
      missingKeys(config("a"), ""),
      missingKeys("", ""),
      missingKeys("", config("a")),
    ]).to.deep.equal([["b"], ["a"], [], ["identity"]]));

  it("ends past the revision of any earlier one, whichever archives they took", () =>
    holds(
      fc.property(fc.nat(1e12), fc.nat(1e12), fc.integer({ min: 1, max: 1e7 }), (first, second, seconds) => {
        const now = Date.parse("2026-01-01");
        const reached = first + revisionBump(first, now) + seconds * 50_000;
        expect(second + revisionBump(second, now + seconds * 1000)).to.be.above(reached);
      }),
    ));

  const directory = "/var/backups/k";
  const refused: [object, string][] = [
    [{ backup: { directory, schedule: "0 2 * * *" } }, "not a systemd calendar event"],
    [{ backup: { directory, schedule: "daily\nUnit=x" } }, "not a systemd calendar event"],
    [{ backup: { directory: "/var/lib/etcd/backups" } }, "erased when the node is removed"],
    [{ backup: { directory, keep: 0 } }, "from 1 to"],
    [{ restore: { id: "a", from: {} } }, "needs exactly one of"],
    [{ restore: { id: "a", from: { hostPath: "/a", localPath: "a" } } }, "needs exactly one of"],
    [{ restore: { id: "a", from: { survivor: true, node: "a" } } }, "Only hostPath takes node"],
    [{ restore: { id: "a", from: { survivor: false } } }, "must be true, or the name of a control plane"],
  ];
  for (const [args, cause] of refused)
    it(`refuses ${JSON.stringify(args)}`, () =>
      void expect(() => clusterSettings("c", { version: "1.34.3", ...args })).to.throw(cause));

  it("takes a schedule, a count and an id as people write them", () => {
    const args = {
      backup: { directory: `${directory}/`, schedule: " Mon..Fri *-*-* 02:30 ", keep: "3" },
      restore: { id: 1, from: { localPath: "a" } },
    };
    expect(clusterSettings("c", { version: "1.34.3", ...args })).to.deep.include({
      backup: { directory, schedule: "Mon..Fri *-*-* 02:30", keep: 3 },
      restore: { id: "1", from: { localPath: "a" } },
    });
  });
});
