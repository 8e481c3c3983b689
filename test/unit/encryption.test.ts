import { expect } from "chai";
import fc from "fast-check";
import {
  dropsKeys,
  type EncryptionRules,
  encryptionText,
  neededKeyRefusal,
  parseEncryption,
  withReadKeys,
  writeKeyRefusal,
} from "../../provider/plan/encryption";
import { namedFileRefusal } from "../../provider/plan/named-files";
import { encryptionConfig } from "../support/encryption";
import { holds } from "../support/seed";

/** "two one identity": those keys, for `resources`. */
const rules = (names: string, ...resources: string[]): EncryptionRules =>
  names
    ? parseEncryption(encryptionConfig(...names.split(" ")))!.map((rule) =>
        resources.length > 0 ? { ...rule, resources } : rule,
      )
    : [];
const under = (path: string, key?: string) => ({ path, start: key ? `k8s:enc:secretbox:v1:${key}:...` : "k8s\0..." });

describe("the keys that an API server learns ahead of an edit", () => {
  const cases: [string, string, string?][] = [
    ["one", "two one", "one two"],
    ["", "one identity", "identity one"],
    ["one", "identity one", "one identity"],
    ["one two", "two one"],
    ["one", "one two"],
    ["", "identity one"],
  ];
  for (const [live, wanted, staged] of cases)
    it(`from [${live}] to [${wanted}]: ${staged ?? "none"}`, () =>
      void expect(withReadKeys(rules(live), rules(wanted))).to.deep.equal(staged && rules(staged)));

  it("drop nothing, change no key that is written with, and read all that the edit writes", () => {
    const names = fc.shuffledSubarray(["one", "two", "three", "identity"]).map((list) => list.join(" "));
    const resources = fc.constantFrom(["secrets"], ["secrets", "configmaps"], ["*."], ["*.*"], ["a.example.com"]);
    const configs = fc.tuple(names, resources).map(([keys, list]) => rules(keys, ...list));
    holds(
      fc.property(configs, configs, (live, wanted) => {
        const staged = parseEncryption(encryptionText(withReadKeys(live, wanted) ?? live))!;
        expect([dropsKeys(live, staged), withReadKeys(live, staged), withReadKeys(staged, wanted)]).to.deep.equal([
          false,
          undefined,
          undefined,
        ]);
      }),
    );
  });
});

describe("dropping an encryption key", () => {
  const stored = [under("secrets/a/x", "one"), under("secrets/a/y", "two"), under("configmaps/a/z")];
  const renewed = parseEncryption(
    encryptionConfig("one", "two").replace(btoa("two".padEnd(32)), btoa("x".repeat(32))),
  )!;
  const cases: [string, EncryptionRules, EncryptionRules, string?][] = [
    ["that nothing uses", rules("one two three identity"), rules("one two")],
    ["that a Secret needs", rules("one two"), rules("one"), 'secrets/a/y in etcd needs the key "two"'],
    ["by giving its name another secret", rules("one two"), renewed, 'needs the key "two"'],
    [
      "that is written with, although nothing needs it yet",
      rules("three one two"),
      rules("one two"),
      'writes with the key "three"',
    ],
    ["with the whole flag", rules("identity one two"), [], 'needs the key "one"'],
    [
      "by leaving its resource out",
      rules("identity one two"),
      rules("one two identity", "configmaps"),
      'needs the key "one"',
    ],
    [
      "identity, with plain objects left",
      rules("one two"),
      rules("one two", "*.*"),
      'configmaps/a/z in etcd needs the key "identity"',
    ],
    ["none, as a wildcard takes over", rules("one two"), rules("one two identity", "*.")],
  ];
  for (const [name, live, wanted, because] of cases)
    it(`${name}: ${because ? "refused" : "allowed"}`, () => {
      const refusal = writeKeyRefusal(live, wanted) ?? neededKeyRefusal(live, wanted, stored);
      expect(refusal?.because ?? "allowed").to.include(because ?? "allowed");
    });

  it("is not judged from text that is no configuration", () =>
    void expect(
      ["", "a: [", "resources: 1", "resources: [{ resources: [a], providers: [{ aes: {} }] }]"].map(parseEncryption),
    ).to.have.members([undefined, undefined, undefined, undefined]));
});

describe("dropping an entry of files", () => {
  const cases: [string, boolean][] = [
    ["--audit-policy-file=/etc/a/policy", true],
    ["--audit-policy-file=/etc/a//policy", true],
    ["--audit-policy-file=/mounted/policy", true],
    ["--tls-sni-cert-key=/etc/a/cert,/etc/a/policy:example.com", true],
    ["--audit-policy-file=/etc/a/policy2", false],
    ["!audit-policy-file", false],
  ];
  for (const [flag, isRefused] of cases)
    it(`beside ${flag}: ${isRefused ? "refused" : "allowed"}`, () => {
      const reader = {
        name: "kube-apiserver",
        flags: [flag],
        hostPathsOf: (path: string) => [path.replace("/mounted", "/etc/a")],
      };
      expect(!!namedFileRefusal(["/etc/a/policy"], [reader])).to.equal(isRefused);
    });
});
