// What the table makes of control planes that fake hosts cannot be: Kubespray's, and those of an earlier release.
import { expect } from "chai";
import { recordAmong } from "../../provider/components/credential-record";
import type { Machine } from "../../provider/config/machine";
import { PROCEDURES, underWayOn } from "../../provider/procedures";
import { abandonmentRefusal, obstacleTo } from "../../provider/procedures/gate";
import type { Asked } from "../../provider/procedures/procedure";
import { withoutEndedRotations } from "../../provider/procedures/restore/to-new-node";
import type { ObservedControlPlane } from "../../provider/procedures/under-way";
import { CREDENTIAL_RECORD_FILE } from "../../provider/stored/credentials";

const observed = (...controlPlanes: Partial<ObservedControlPlane>[]): ObservedControlPlane[] =>
  controlPlanes.map((own, index) => ({
    machine: { name: `cp-${index + 1}`, identity: { token: `${index}` } } as Machine,
    version: "1.34.3",
    hasEtcdPod: true,
    hasHostEtcd: false,
    hasCutTransaction: false,
    isStoppedByRestore: false,
    hasDoneAskedRestore: false,
    credentials: {},
    ...own,
  }));

const onHost = { hasEtcdPod: false, hasHostEtcd: true };
const stopped = { hasEtcdPod: false, isStoppedByRestore: true };
const hostService = { etcd: { hostService: true } };

describe("what is under way", () => {
  const cases: [string, ObservedControlPlane[], Partial<Asked>, string[], RegExp?][] = [
    ["Kubespray's etcd, left where it is", observed(onHost, onHost), hostService, []],
    ["a move of etcd that the program still asks for", observed({}, onHost), {}, ["hostEtcd"]],
    ["a move of etcd that is reverted", observed({}, onHost), hostService, ["hostEtcd"], /Take etcd.hostService out/],
    ["a manifest that is lost after the move", observed({}, { hasEtcdPod: false }), {}, []],
    ["a restore that left no record", observed(stopped, stopped), {}, ["restore"], /the restore that it had/],
    ["half an upgrade", observed({}, { version: "1.33.1" }), {}, ["upgrade"]],
    ["a program that is behind", observed({ version: "1.35.4" }), {}, ["upgrade"], /Set version to 1.35.4/],
  ];
  for (const [title, controlPlanes, asked, ids, advice] of cases)
    it(title, () => {
      const underWay = underWayOn(controlPlanes, { version: "1.34.3", ...asked });
      expect(underWay.map(({ id }) => id)).to.deep.equal(ids);
      expect(abandonmentRefusal(underWay)?.next ?? "").to.match(advice ?? /^$/);
      expect(obstacleTo("join", underWay)?.id).to.equal(ids[0]);
    });

  it("lets nothing begin beside a row that allows nothing", () => {
    const underWay = [{ id: "restore" as const, problem: "", goesWith: [] }];
    expect(PROCEDURES.filter(({ id }) => !obstacleTo(id, underWay)).map(({ id }) => id)).to.deep.equal(["restore"]);
  });
});

describe("an archive from a rotation, restored onto a new machine", () => {
  for (const [stage, rotate, isEnded] of [
    ["drop", undefined, true],
    ["drop", { ca: "1" }, false],
    ["trust", undefined, false],
  ] as const)
    it(`${isEnded ? "ends" : "keeps"} one at "${stage}" that the program ${rotate ? "names" : "lacks"}`, () => {
      const record = { ca: { id: "ca:1", stage, replacements: {} } };
      const shared = withoutEndedRotations({ [CREDENTIAL_RECORD_FILE]: JSON.stringify(record) }, rotate);
      expect(recordAmong(shared)).to.deep.equal(isEnded ? { rotated: ["ca:1"] } : record);
    });
});
