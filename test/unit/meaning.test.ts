import { expect } from "chai";
import { hostSettings } from "../../provider/config/host";
import { nodeCapacity } from "../../provider/config/node-ranges";
import { nodeSettings } from "../../provider/config/node-settings";
import { parseCluster } from "../../provider/config/settings";
import { meaningOf } from "../../provider/config/values/meaning";
import { printedSysctl } from "../../provider/config/values/sysctls";
import { clusterSettings } from "../support/settings";

const version = "1.34.3";
const cluster = parseCluster("c", { version });
const node = (args: object) => nodeSettings("worker", "w", { host: "192.0.2.1", ...args }, { cluster });

describe("a value, as its owner reads it", () => {
  const same: unknown[][] = [
    ["60s", "1m0s"],
    ["True", true],
    ["1Gi", "1024Mi"],
    [{ a: null }, {}],
  ];
  for (const [one, other] of same)
    it(`is the same for ${JSON.stringify([one, other])}`, () =>
      void expect(meaningOf(one)).to.deep.equal(meaningOf(other)));
  for (const [one, other] of [
    ["1m", "1M"],
    ["010", "10"],
    ["1.10", "1.1"],
    ["60s", "60000"],
  ])
    it(`differs for ${one} and ${other}`, () => void expect(meaningOf(one)).not.to.deep.equal(meaningOf(other)));

  for (const [given, printed] of [
    ["0x10 010", "16 8"],
    ["9000-9010,80,9011", "80,9000-9011"],
    ["|/bin/a 0", "|/bin/a 0"],
  ] as const)
    it(`is ${printed} for the sysctl ${given}`, () => void expect(printedSysctl(given)).to.equal(printed));

  it("is the kubelet's flag rather than its configuration", () => {
    const given = node({
      kubelet: { port: 1 },
      kubeletExtraArgs: ["--port=2", "--fail-swap-on=false"],
      firewall: "open",
    });
    expect(hostSettings("worker", cluster.settings, given)).to.deep.include({
      kubeletPort: 2,
      openPorts: { kubelet: 2 },
      allowsSwap: true,
    });
  });

  it("gives room for as many nodes as the controller manager does", () =>
    void expect([
      nodeCapacity(["10.0.0.0/24"], ["--node-cidr-mask-size=26"]),
      nodeCapacity(["10.0.0.0/16", "fd00::/112"], ["--node-cidr-mask-size-ipv6=114"]),
    ]).to.deep.equal([4, 4]));

  it("lets a subnet be as narrow as kubeadm does", () => {
    const narrow = (flag: string) => () =>
      clusterSettings("c", {
        version,
        networking: { podSubnet: "10.0.0.0/25" },
        controllerManager: { extraArgs: [`--${flag}=27`] },
      });
    expect(narrow("node-cidr-mask-size-ipv4")).not.to.throw();
    expect(narrow("node-cidr-mask-size")).to.throw("use --node-cidr-mask-size-ipv4");
  });
});

describe("a real name", () => {
  for (const zone of ["_msdcs.corp.example", "0/25.2.0.192.in-addr.arpa", "10.0.0.0/8"])
    it(`is the zone ${zone}`, () =>
      void expect(
        clusterSettings("c", { version, coreDns: { stubDomains: { [zone]: ["192.0.2.1"] } } }).coreDns,
      ).to.be.an("object"));

  for (const name of [
    "net.ipv4.conf.lxc*.rp_filter",
    "net.ipv4.conf.eth[0-9].arp_ignore",
    "net.ipv4.conf.eth0/100.rp_filter",
  ])
    it(`is the sysctl ${name}`, () => void expect(node({ sysctls: { [name]: 0 } }).sysctls).to.have.keys(name));

  it("is a host's alias with an underscore", () =>
    void expect(node({ hostAliases: { db_1: "192.0.2.9" } }).hostAliases).to.have.keys("db_1"));

  it("is no pattern that would turn forwarding off", () =>
    void expect(() => node({ sysctls: { "net.ipv4.conf.*.forwarding": 0 } })).to.throw("must stay 1"));
});
