import { expect } from "chai";
import { readinessUrl } from "../../provider/config/render/static-pod";
import { mayBeRefusal } from "../../provider/plan/api-failure";
import { addressesToAsk, placeMembers } from "../../provider/plan/etcd-members";
import { quotaOf } from "../../provider/plan/etcd-quota";
import { nodeLeaveRefusal, nodeRestartRefusal } from "../../provider/plan/quorum";
import { fullDisks } from "../../provider/ssh/disks";
import type { StaticPod } from "../../provider/stored/static-pod";

describe("finding a machine's etcd member", () => {
  const nodes = [1, 2, 3].map((n) => ({ nodeName: `cp-${n}`, nodeIp: `192.0.2.${n}` }));
  const listed = (name: (n: number) => string, host: (n: number) => string) =>
    [1, 2, 3].map((n) => ({ ID: `${n}`, name: name(n), peerURLs: [`https://${host(n)}:2380`] }));
  const thirdIsDown = new Map([1, 2].map((n) => [`192.0.2.${n}`, `${n}`]));
  const cases: [string, ReturnType<typeof listed>, string][] = [
    [
      "by address",
      listed(
        (n) => `m${n}`,
        (n) => `192.0.2.${n}`,
      ),
      "192.0.2.3",
    ],
    [
      "by id, and one that is down by its name",
      listed(
        (n) => `cp-${n}`,
        (n) => `etcd-${n}`,
      ),
      "192.0.2.3",
    ],
    [
      "by id alone",
      listed(
        (n) => `m${n}`,
        (n) => `etcd-${n}`,
      ),
      "etcd-3",
    ],
    [
      "by id, on another network",
      listed(
        (n) => `m${n}`,
        (n) => `198.51.100.${n}`,
      ),
      "198.51.100.3",
    ],
  ];
  for (const [name, members, third] of cases)
    it(`${name}, and refuses a restart that would cost quorum`, () => {
      expect(addressesToAsk(members, nodes)).to.include.members(["192.0.2.1", "192.0.2.2"]);
      const placed = placeMembers(members, thirdIsDown, nodes);
      expect(placed.map(({ ip }) => ip)).to.deep.equal(["192.0.2.1", "192.0.2.2", third]);
      expect(nodeRestartRefusal(placed, "192.0.2.1")?.because).to.include("is down");
    });

  it("refuses when it cannot tell", () => {
    const placed = placeMembers(cases[2]![1], thirdIsDown, nodes);
    for (const judge of [nodeRestartRefusal, nodeLeaveRefusal])
      expect(judge(placed, "192.0.2.3")?.problem).to.include("cannot tell");
  });

  it("does not take another etcd at a member's address for that member", () => {
    const placed = placeMembers(cases[0]![1], new Map([...thirdIsDown, ["192.0.2.3", "99"]]), nodes);
    expect(placed.map(({ isHealthy }) => isHealthy)).to.deep.equal([true, true, false]);
  });
});

const podWith = (container: object) => ({ spec: { containers: [container], volumes: [] } }) as unknown as StaticPod;

describe("etcd's quota", () => {
  for (const [flags, bytes] of [
    [[], 2 ** 31],
    [["=0"], 2 ** 31],
    [["=-1"], Infinity],
    [["=5", "=7"], 7],
  ] as const)
    it(`is ${bytes} with ${JSON.stringify(flags)}`, () =>
      void expect(
        quotaOf(podWith({ command: ["etcd", ...flags.map((flag) => `--quota-backend-bytes${flag}`)] })),
      ).to.equal(bytes));
});

describe("a component that listens on every address", () => {
  it("is asked on the loopback", () => {
    const livenessProbe = { httpGet: { scheme: "HTTPS", port: 10259, path: "/livez" } };
    expect(readinessUrl(podWith({ livenessProbe }))).to.equal("https://127.0.0.1:10259/livez");
  });
});

describe("a ready API server's failure", () => {
  const cases: [number, string, boolean][] = [
    [500, 'failed calling webhook "a": context deadline exceeded', true],
    [500, 'failed to create typed patch object: .env: duplicate entries for key [name="A"]', true],
    [500, "etcdserver: mvcc: database space exceeded", true],
    [403, 'admission webhook "a" denied the request', true],
    [500, "etcdserver: leader changed", false],
    [500, "rpc error: code = Unavailable", false],
    [403, "unable to create new content in namespace a because it is being terminated", false],
    [429, "too many requests", false],
    [503, "unavailable", false],
  ];
  for (const [status, message, isFinal] of cases)
    it(`${status} ${message}: ${isFinal ? "a refusal" : "may pass"}`, () =>
      void expect(mayBeRefusal(status, message)).to.equal(isFinal));
});

describe("full disks", () => {
  it("are those with no block or no inode left, but for pods' own", () => {
    const printed = `Filesystem 1024-blocks Used Available Capacity Mounted on
/dev/a 100 50 50 50% /
/dev/b 100 100 0 100% /var/my data
overlay 100 100 0 100% /run/containerd/x/rootfs
Filesystem Inodes IUsed IFree IUse% Mounted on
/dev/a 10 10 0 100% /
/dev/c 0 0 0 - /boot/efi`;
    expect(fullDisks(printed)).to.equal("The file system /var/my data is full.\nThe file system / is full.\n");
  });
});
