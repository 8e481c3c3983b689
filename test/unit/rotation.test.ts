import { X509Certificate } from "node:crypto";
import { expect } from "chai";
import fc from "fast-check";
import { caCertificate, isIssuedBy, keyLike, type KeyPair, kubeletKeyPair } from "../../provider/clients/x509";
import { UNKNOWN } from "../../provider/config/values/unknown";
import { caHash, clusterIdOf, subjectOfCa } from "../../provider/plan/cluster-id";
import {
  type EncryptionRules,
  hasKey,
  IDENTITY,
  type Key,
  keysFor,
  parseEncryption,
} from "../../provider/plan/encryption";
import type { KubeNode } from "../../provider/plan/objects";
import { dueRotations, rotationId, type Rotations } from "../../provider/plan/rotation";
import { cloudNames } from "../../provider/plan/serving-names";
import {
  encryptsNothing,
  KEY_STEPS,
  newSecretKey,
  secretKeysIn,
  withArchivedKeys,
  withSecretKeys,
} from "../../provider/procedures/credentials/secret-keys";
import { releasedFile } from "../fake/released";
import { exec } from "../lab/exec";
import { encryptionConfig } from "../support/encryption";
import { holds } from "../support/seed";
import { clusterSettings } from "../support/settings";

describe("the rotations that are due", () => {
  const [ca, key] = [rotationId("ca", "1"), rotationId("serviceAccountKey", "1")];
  const cases: [object, Rotations, string[]][] = [
    [{}, { [ca]: "held" }, []],
    [{ ca: "1", serviceAccountKey: "1" }, { [ca]: "done" }, ["serviceAccountKey"]],
    [{ ca: "2" }, { [ca]: "done" }, ["ca"]],
    [{ ca: "1", serviceAccountKey: "1", keepOldCa: true }, { [ca]: "held", [key]: "held" }, []],
    [{ ca: "1" }, { [ca]: "held" }, ["ca"]],
    [{ kubeconfig: UNKNOWN }, {}, ["kubeconfig"]],
  ];
  for (const [rotate, rotations, due] of cases)
    it(`for ${JSON.stringify(rotate)} after ${JSON.stringify(Object.values(rotations))} are [${due.join()}]`, () =>
      void expect(dueRotations(rotate, rotations)).to.deep.equal(due));

  it("take a number or a padded value as the same text", () => {
    for (const value of [1, " 1\n"])
      expect(clusterSettings("c", { version: "1.34.3", rotate: { ca: value } }).rotate).to.deep.equal({ ca: "1" });
  });
});

describe("a later CA", () => {
  const DAY = 86_400_000;
  const first = {
    certificate: releasedFile("h1", "/etc/kubernetes/pki/ca.crt"),
    key: releasedFile("h1", "/etc/kubernetes/pki/ca.key"),
  };
  const id = caHash(first.certificate);

  async function successorOf(former: KeyPair, name: string) {
    const [key, subject] = [await keyLike(former.certificate), subjectOfCa(name, id)];
    return {
      key,
      certificate: await caCertificate(subject, key, DAY),
      crossSigned: await caCertificate(subject, key, DAY, former),
    };
  }

  it("keeps the cluster's id, and what it signs is trusted under each earlier CA, by OpenSSL", async () => {
    const second = await successorOf(first, "second");
    const third = await successorOf(second, "third");
    expect([first, second, third].map(({ certificate }) => clusterIdOf(certificate))).to.deep.equal([id, id, id]);
    const leaf = await kubeletKeyPair("h1", DAY, third, ["h1", "10.0.0.1", "fd00::1"]);
    expect(new X509Certificate(leaf.certificate).subjectAltName).to.equal(
      "DNS:h1, IP Address:10.0.0.1, IP Address:FD00:0:0:0:0:0:0:1",
    );
    for (const { certificate } of [first, second, third]) {
      const verify =
        'openssl verify -no_check_time -purpose sslserver -CAfile <(echo "$1") -untrusted <(echo "$2") <(echo "$3")';
      expect(
        await exec([
          "bash",
          "-c",
          verify,
          "bash",
          certificate,
          third.crossSigned + second.crossSigned,
          leaf.certificate,
        ]),
      ).to.include("OK");
    }
    expect([
      isIssuedBy(leaf.certificate, third.certificate),
      isIssuedBy(leaf.certificate, second.certificate),
    ]).to.deep.equal([true, false]);
  });

  it("has the key type of the one before", async () => {
    const { key } = await kubeletKeyPair("h1", DAY, first);
    const next = await successorOf({ key, certificate: await caCertificate("CN=ec", key, DAY) }, "next");
    expect(new X509Certificate(next.certificate).publicKey.asymmetricKeyType).to.equal("ec");
  });
});

describe("a change of the encryption key", () => {
  const rulesOf = (names: string[]) => (names.length > 0 ? parseEncryption(encryptionConfig(...names))! : []);
  const canRead = (rules: EncryptionRules, key: Key) => hasKey(secretKeysIn(rules), key);

  it("lets every API server read what any has written, wherever it is interrupted", () =>
    holds(
      fc.property(
        fc.shuffledSubarray(["one", "two", "identity"]),
        fc.integer({ min: 1, max: 5 }),
        fc.boolean(),
        fc.array(fc.nat(15)),
        (names, count, isOff, kills) => {
          const target = isOff ? IDENTITY : newSecretKey(btoa("x".repeat(32)), "a");
          const servers = Array.from({ length: count }, () => rulesOf(names));
          let stored = secretKeysIn(servers[0]!);
          for (let budget of [...kills, Infinity]) {
            const all = [...servers];
            for (const step of ["read", "write", "drop"] as const) {
              if (step === "drop" && budget > 0) stored = [target];
              for (let index = 0; index < count && budget > 0; index++, budget--) {
                servers[index] = KEY_STEPS[step](servers[index]!, target, all);
                stored.push(secretKeysIn(servers[index]!)[0]!);
                expect(servers.every((rules) => stored.every((key) => canRead(rules, key)))).to.equal(true);
              }
            }
          }
          for (const rules of servers) expect(rules).to.deep.equal(withSecretKeys([], [target]));
        },
      ),
    ));

  it("leaves other resources their keys", () => {
    const own = [{ ...rulesOf(["one"])[0]!, resources: ["secrets", "configmaps"] }];
    const rules = KEY_STEPS.drop(own, IDENTITY);
    expect([keysFor(rules, "configmaps").map(({ name }) => name), encryptsNothing(rules)]).to.deep.equal([
      ["one"],
      false,
    ]);
  });

  it("reads an archive's keys behind its own", () =>
    void expect(
      secretKeysIn(withArchivedKeys(rulesOf(["two", "identity"]), rulesOf(["one"]))).map(({ name }) => name),
    ).to.deep.equal(["two", "identity", "one"]));
});

describe("the names that a cloud has given a Node", () => {
  const node = (name: string, ...addresses: string[]) =>
    ({ metadata: { name }, status: { addresses: addresses.map((address) => ({ address })) } }) as KubeNode;

  it("leave out those of other Nodes, of the API and of Services", () => {
    const nodes = [
      node("a", "198.51.100.1", "a.cloud.test", "10.0.0.2", "B", "10.96.0.1", "web.shop.svc", "x\nDNS:b"),
      node("b", "10.0.0.2"),
    ];
    expect(cloudNames("a", nodes, ["10.96.0.1"])).to.deep.equal(["a", "198.51.100.1", "a.cloud.test"]);
  });
});
