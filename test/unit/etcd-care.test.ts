import { expect } from "chai";
import type { Bag } from "../../provider/config/values/objects";
import { type Space, spaceDrift, spaceProblems } from "../../provider/plan/etcd-quota";
import { etcdSettingsIn, hostEtcdProblems, imageRefusal, stackedInheritance } from "../../provider/plan/kubespray";
import { clusterSettings } from "../support/settings";

const MIB = 2 ** 20;
const space = (size: number, inUse: number, alarms: string[] = []): Space => ({
  size: size * MIB,
  inUse: inUse * MIB,
  quota: 2048 * MIB,
  alarms,
  isLeader: false,
});
const settings = (args: Bag) => clusterSettings("c", { version: "1.34.3", ...args });

describe("an etcd member", () => {
  const cases: [string, Space, drift: number, warning?: RegExp][] = [
    ["that is small is left alone, however much is unused", space(90, 5), 0],
    ["that is large and mostly unused is defragmented", space(400, 150), 1],
    ["that is large and mostly used is left alone", space(1000, 700), 0],
    ["near its quota is defragmented for a smaller gain", space(1700, 1400), 1],
    ["whose data nears its quota is only warned of", space(1750, 1700), 0, /Raise --quota-backend-bytes/],
    ["that is full is mended", space(2048, 2040, ["NOSPACE"]), 1],
    ["that is corrupt is only warned of", space(10, 9, ["CORRUPT"]), 0, /replace that control plane/],
  ];
  for (const [name, given, drift, warning = /^$/] of cases)
    it(name, () => {
      expect(spaceDrift("a", given)).to.have.length(drift);
      expect(JSON.stringify(spaceProblems("a", given)).slice(1, -1)).to.match(warning);
    });
});

describe("etcd's settings", () => {
  const refused: [string, Bag, RegExp][] = [
    ["a folder that a reboot empties", { etcd: { dataDir: "/run/etcd" } }, /must be a folder that lasts/],
    ["the root folder", { etcd: { dataDir: "/" } }, /must be a folder that lasts/],
    [
      "a volume over the data",
      { etcd: { extraVolumes: [{ name: "fast", hostPath: "/fast", mountPath: "/var/lib/etcd" }] } },
      /set etcd.dataDir/,
    ],
    [
      "backups of a service",
      { etcd: { hostService: true }, backup: { directory: "/b" } },
      /backup cannot be had with etcd.hostService/,
    ],
    [
      "a folder for a service",
      { etcd: { hostService: true, dataDir: "/srv/etcd" } },
      /etcd.dataDir would have no effect/,
    ],
  ];
  for (const [name, args, message] of refused)
    it(`refuse ${name}`, () => void expect(() => settings(args)).to.throw(message));
});

describe("Kubespray's etcd", () => {
  const found = etcdSettingsIn(
    '# note\r\nETCD_DATA_DIR=/srv/etcd/\r\nETCD_QUOTA_BACKEND_BYTES="8"\nETCD_NAME=etcd1\nETCDCTL_CERT=/c.pem\n',
  );

  it("hands its settings and its folder to the static pod, and the certificates move to kubeadm's folder", () => {
    const extraArgs = [{ name: "encryption-provider-config", value: "/etc/kubernetes/ssl/secrets.yaml" }];
    const configuration = { certificatesDir: "/etc/kubernetes/ssl", etcd: { external: {} }, apiServer: { extraArgs } };
    expect(stackedInheritance({ configuration }, found, []).configuration).to.deep.equal({
      apiServer: { extraArgs: [{ name: "encryption-provider-config", value: "/etc/kubernetes/pki/secrets.yaml" }] },
      etcd: { local: { dataDir: "/srv/etcd", extraArgs: [{ name: "quota-backend-bytes", value: "8" }] } },
    });
  });

  it("is not adopted on another address than the API server's", () =>
    void expect(hostEtcdProblems(found, "192.0.2.1").join()).to.include("ports 2379 and 2380 of 192.0.2.1"));

  it("keeps its minor release as it moves", () => {
    expect(imageRefusal("3.5.26", "3.5.24-0")).to.equal(undefined);
    expect(imageRefusal("3.5.26", "3.6.5-0")).to.include('Set etcd.imageTag to "3.5.26-0"');
  });
});
