import { expect } from "chai";
import { nodeSettings } from "../../provider/config/node-settings";
import { startingTogether } from "../../provider/plan/initial-members";

const node = (name: string, args: object = {}, identity: object = {}) => ({
  machine: { identity: { token: name, hostKey: "", nodeName: name, nodeIp: `ip of ${name}`, ...identity } },
  settings: nodeSettings("controlPlane", name, { host: "10.0.0.1", ...args }),
});

const keys = (content: string) => ({ files: { "/etc/keys.yaml": { content, mountInto: ["apiServer"] } } });
const encrypting = { apiServer: { extraArgs: ["--encryption-provider-config=/etc/keys.yaml"] } };
const hook = (stage: string) => ({ hooks: { [stage]: { note: { run: "true" } } } });

describe("the control planes that start together with the first", () => {
  const cases: [string, ReturnType<typeof node>[], object, string][] = [
    ["are all of them", [node("a"), node("b"), node("c")], {}, "b,c"],
    [
      "may follow the first's hook, and have afterJoin hooks",
      [node("a", hook("beforeJoin")), node("b", hook("afterJoin"))],
      {},
      "b",
    ],
    ["have no beforeJoin hook", [node("a"), node("b", hook("beforeJoin")), node("c")], {}, "c"],
    ["may have files of their own", [node("a", keys("1")), node("b", keys("2"))], {}, "b"],
    [
      "have the first's encryption keys",
      [node("a", keys("1")), node("b", keys("2")), node("c", keys("1"))],
      encrypting,
      "c",
    ],
    ["are none if the machines bring the keys", [node("a"), node("b")], encrypting, ""],
    ["have a name of their own", [node("a"), node("b", {}, { nodeName: "a" }), node("c")], {}, "c"],
    ["are not one machine twice", [node("a"), node("b"), node("c", {}, { token: "b" })], {}, ""],
    ["are none with external etcd", [node("a"), node("b")], { etcd: { extraArgs: [], external: {} } }, ""],
    ["are none with etcd's log elsewhere", [node("a"), node("b")], { etcd: { extraArgs: ["--wal-dir=/wal"] } }, ""],
  ];
  for (const [title, [first, ...others], settings, expected] of cases)
    it(title, () => {
      const cluster = { apiServer: { extraArgs: [] }, etcd: { extraArgs: [] }, ...settings };
      const chosen = startingTogether(first!, others, cluster as never);
      expect(chosen.map(({ machine }) => machine.identity.token).join()).to.equal(expected);
    });
});
