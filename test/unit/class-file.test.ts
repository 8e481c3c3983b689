import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Ajv from "ajv";
import { expect } from "chai";
import { parse } from "yaml";
import { nodeSettings } from "../../provider/config/node-settings";
import { classJsonSchema } from "../../provider/config/schema/json-schema";
import { parseCluster } from "../../provider/config/settings";
import { loadClusterClass } from "../../sdk/class-file";
import { toWire } from "../../sdk/wire";
import { CHECKOUT } from "../lab/settings";

const CLEAN = `version: 1.34.3
apiServer:
  extraArgs:
    audit-log-maxage: "30"
nodeDefaults:
  maxUnavailable: 3
  labels:
    release: "1.30"
    rack: "007"
  kubelet:
    maxPods: 110
    failSwapOn: false
    kubeReserved: { cpu: "1" }
  files:
    /etc/motd:
      mode: "0644"
      content: |
        hello
  healthCheck:
    unhealthyConditions:
      - { type: Ready, status: "False", timeout: 5m }
`;

describe("a class file", () => {
  let dir: string;
  before(() => (dir = mkdtempSync(join(tmpdir(), "class-"))));
  after(() => rmSync(dir, { recursive: true }));

  function load(text: string) {
    writeFileSync(join(dir, "class.yaml"), text);
    const cluster = parseCluster("c", toWire({ clusterClass: loadClusterClass(join(dir, "class.yaml")) }));
    return [cluster.settings, nodeSettings("worker", "w", { host: "a" }, { cluster })];
  }

  const saved: Record<string, string> = {
    "carriage returns alone": CLEAN.replaceAll("\n", "\r"),
    "a BOM and CRLF": `\uFEFF${CLEAN.replaceAll("\n", "\r\n")}`,
    "no quotes at all": CLEAN.replaceAll('"', ""),
    "quotes around numbers and booleans": CLEAN.replace(/: (3|110|false)$/gm, ': "$1"'),
    "document markers": `---\n${CLEAN}---\n`,
    "anchors and a merge key": `x-common: &common\n  release: 1.30\n${CLEAN.replace('release: "1.30"', "<<: *common")}`,
    JSON: JSON.stringify({ $schema: "schema.json", ...(parse(CLEAN) as object) }),
  };
  for (const [name, text] of Object.entries(saved))
    it(`reads the same with ${name}`, () => void expect(load(text)).to.deep.equal(load(CLEAN)));

  it("includes a file from its own folder, however that was saved", () => {
    writeFileSync(join(dir, "motd"), "\uFEFFhello\r\n");
    expect(load(CLEAN.replace(/content: \|\s+hello/, "content: { $file: motd }"))).to.deep.equal(load(CLEAN));
  });

  const bomb = Array.from(
    { length: 12 },
    (_, level) =>
      `x-${level}: &a${level} [${Array(9)
        .fill(level ? `*a${level - 1}` : "x")
        .join()}]`,
  );
  const refused: [string, string, RegExp][] = [
    [
      "a misspelt key",
      CLEAN.replace("labels", "lables"),
      /class\.yaml:7: nodeDefaults has an unknown key "lables". Did you mean "labels"/,
    ],
    ["a bad value", CLEAN.replace("5m", "300"), /class\.yaml:21: .*timeout must be a duration with a unit/],
    ["a bad label", CLEAN.replace("rack", "my rack"), /class\.yaml:9: /],
    ["a short version", CLEAN.replace("1.34.3", "1.30"), /class\.yaml:1: version "1\.30" is not a full version/],
    ["a key written twice", `${CLEAN}version: 1.33.4\n`, /class\.yaml:22: Map keys must be unique/],
    ["a tab", CLEAN.replace("  maxUnavailable", "\tmaxUnavailable"), /class\.yaml:6: Tabs/],
    ["a no-break space", CLEAN.replace("version: ", "version:\u00a0"), /class\.yaml:1: .*has a no-break space/],
    ["a second document", `${CLEAN}---\n${CLEAN}`, /class\.yaml:23: a second document/],
    [
      "a number that may be a version",
      `${CLEAN}  machineSpec: { image: 22.10 }`,
      /class\.yaml:22: 22\.10 would be read as the number 22\.1/,
    ],
    [
      "a missing include",
      CLEAN.replace(/content: \|\s+hello/, "content: { $file: absent }"),
      /class\.yaml:\d+: cannot read absent/,
    ],
    [
      "an include with more",
      CLEAN.replace(/content: \|\s+hello/, "content: { $file: a, mode: 1 }"),
      /takes a path, and no other key/,
    ],
    ["nothing", "# to come\n", /is empty/],
    ["aliases without end", bomb.join("\n"), /Excessive alias count/],
  ];
  for (const [name, text, message] of refused)
    it(`is refused for ${name}`, () => void expect(() => load(text)).to.throw(message));

  it("is named when it is missing", () =>
    void expect(() => loadClusterClass("absent.yaml")).to.throw(/Cannot read the class file absent\.yaml/));
});

describe("the JSON Schema", () => {
  const committed = JSON.parse(readFileSync(join(CHECKOUT, "docs/cluster-class.schema.json"), "utf8")) as object;
  const accepts = (text: string) => new Ajv({ strict: false }).validate(committed, parse(text, { merge: true }));

  it("is current; `npm run api` rewrites it", () => void expect(committed).to.deep.equal(classJsonSchema()));

  it("accepts what the loader does, and not a misspelt key or choice", () => {
    const example = readFileSync(join(CHECKOUT, "examples/fleet/class.yaml"), "utf8");
    const texts = [
      example,
      CLEAN.replace(/content: \|\s+hello/, "content: { $file: motd }"),
      CLEAN.replaceAll('"', ""),
      CLEAN.replace("labels", "lables"),
      "cloudProvider: aws",
    ];
    expect(texts.map(accepts)).to.deep.equal([true, true, true, false, false]);
  });
});
