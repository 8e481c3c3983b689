// The schemas in provider/stored/, against what the first release wrote.
import { expect } from "chai";
import { MANIFEST, manifestSchema } from "../../provider/stored/archive";
import { recordSchema } from "../../provider/stored/machine-record";
import { POD_RECORD_FILE, RECORD_FILE } from "../../provider/stored/paths";
import { podRecordSchema, podRecordText } from "../../provider/stored/pod-record";
import { type Kind, OBSERVED, providerStub, typeToken } from "../../provider/stored/state";
import { releasedFile } from "../fake/released";
import { fixtureState } from "../fixtures/fixture";

/** An exported state has each secret as JSON, beside a signature. */
const unsealed = (value: unknown): unknown =>
  JSON.parse(JSON.stringify(value), (_key, one: { plaintext?: string } | null) =>
    one?.plaintext ? unsealed(JSON.parse(one.plaintext)) : one,
  );

describe("what the first release stored", () => {
  const resources = fixtureState().deployment.resources.filter(({ type }) => type.includes("kubeadm:"));
  for (const { type, urn, outputs } of resources) {
    const kind = type.split(":").at(-1) as Kind;
    it(`has the type, stub and outputs of the ${kind} ${urn.split("::").at(-1)}`, () => {
      const stored = unsealed(outputs) as Record<string, unknown>;
      expect([type, stored.__provider]).to.deep.equal([typeToken(kind), providerStub(kind)]);
      expect(stored).to.deep.include(OBSERVED[kind].parse(stored));
    });
  }

  const files = [
    ["h1", RECORD_FILE, recordSchema],
    ["h2", RECORD_FILE, recordSchema],
    ["backup", MANIFEST, manifestSchema],
  ] as const;
  for (const [archive, path, schema] of files)
    it(`has ${path} of ${archive}, which its schema reads unchanged`, () => {
      const stored: unknown = JSON.parse(releasedFile(archive, path));
      expect(stored).to.deep.include(schema.parse(stored));
    });

  it("has a record of the static pods that is written back as it was", () => {
    const text = releasedFile("h1", POD_RECORD_FILE);
    expect(JSON.parse(podRecordText(podRecordSchema.parse(JSON.parse(text))))).to.deep.equal(JSON.parse(text));
  });
});
