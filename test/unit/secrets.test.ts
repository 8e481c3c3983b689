import { expect } from "chai";
import type { Bag } from "../../provider/config/values/objects";
import { hideSecrets, markCopies, seal } from "../../provider/pulumi/secrets";
import { Secrets } from "../../provider/redaction";

let secrets: Secrets;
const masked = (words: string[]) => words.filter((word) => secrets.redact(word) !== word);
const checked = (raw: Bag, merged: Bag) =>
  markCopies(raw, { ...merged, secretPaths: raw.secretPaths, stateVersion: 1 });

describe("a secret in a list", () => {
  beforeEach(() => (secrets = new Secrets()));

  it("masks nothing else of the program's arguments", () => {
    hideSecrets(secrets, {
      secretPaths: [["clusterClass", "1", "scheduler", "extraArgs", "0", "value"]],
      clusterClass: [
        { backup: { directory: "/raw/backups" }, ssh: { password: "raw-unmarked" } },
        { scheduler: { extraArgs: [{ name: "raw-name", value: "raw-secret" }, "--bind-address=192.0.2.77"] } },
      ],
    });
    expect(masked(["/raw/backups", "raw-name", "192.0.2.77", "raw-secret", "raw-unmarked"])).to.deep.equal([
      "raw-secret",
      "raw-unmarked",
    ]);
  });

  const cases: { name: string; raw: Bag; merged: Bag; secret: string[]; plain: string[] }[] = [
    {
      name: "is followed from a class into the merged flags",
      raw: { secretPaths: [["clusterClass", "0", "key"]], clusterClass: [{ key: "class-secret" }] },
      merged: { extraArgs: ["--a=/class/path", "--b=class-secret"] },
      secret: ["class-secret"],
      plain: ["/class/path"],
    },
    {
      name: "is followed when merging moves it",
      raw: { secretPaths: [["extraArgs", "0"]], extraArgs: ["--b=moved-secret"] },
      merged: { extraArgs: ["--a=moved-plain", "--b=moved-secret"] },
      secret: ["moved-secret"],
      plain: ["moved-plain"],
    },
    {
      name: "leaves the flags of other layers when its own whole list is secret",
      raw: { secretPaths: [["extraArgs"]], extraArgs: ["--b=whole-secret"] },
      merged: { extraArgs: ["--a=whole-plain", "--b=whole-secret"] },
      secret: ["whole-secret"],
      plain: ["whole-plain"],
    },
    {
      name: "leaves the other fields of a volume",
      raw: { secretPaths: [["volumes", "0", "hostPath"]], volumes: [{ hostPath: "/volume/secret/" }] },
      merged: { volumes: [{ hostPath: "/volume/secret", mountPath: "/volume/plain" }] },
      secret: ["/volume/secret"],
      plain: ["/volume/plain"],
    },
    {
      name: "is found in another case, or as a number",
      raw: { secretPaths: [["clusterClass"]], clusterClass: { name: "Upper.Example", pin: 73519046 } },
      merged: { names: ["upper.example", "lower.example"], extraArgs: ["--pin=73519046"] },
      secret: ["upper.example", "73519046"],
      plain: ["lower.example"],
    },
    {
      name: "masks its whole list if parsing has rewritten it",
      raw: {
        secretPaths: [
          ["paths", "0"],
          ["paths", "1"],
        ],
        paths: ["/lost//secret", "/found/secret"],
      },
      merged: { paths: ["/lost/secret", "/found/secret", "/lost/neighbour"] },
      secret: ["/lost/secret", "/found/secret", "/lost/neighbour"],
      plain: [],
    },
  ];
  for (const { name, raw, merged, secret, plain } of cases)
    it(name, () => {
      // A refresh or a destroy has only what was stored.
      const stored = checked(raw, merged);
      hideSecrets(secrets, stored);
      expect(masked([...secret, ...plain])).to.deep.equal(secret);
      for (const key of Object.keys(merged)) expect(seal(stored)[key]).to.have.deep.property("value", merged[key]);
    });

  it("masks its whole list in the state of a release that did not say where it is", () => {
    hideSecrets(secrets, {
      stateVersion: 1,
      secretPaths: [["args", "0"]],
      args: ["--a=stored-plain", "--b=stored-secret"],
    });
    expect(masked(["stored-plain", "stored-secret"])).to.have.length(2);
  });
});
