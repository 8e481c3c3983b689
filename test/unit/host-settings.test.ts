import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { GRACEFUL_SHUTDOWN, overGracefulShutdown } from "../../provider/config/graceful-shutdown";
import { nodeSettings } from "../../provider/config/node-settings";
import { internalEndpoint, slownessOf } from "../../provider/config/settings";
import { isPublicIpv4 } from "../../provider/config/values/addresses";
import {
  carriersOf,
  firewallAdvice,
  firewallsIn,
  nodeOpenings,
  rulesFor,
  type Source,
  tcp,
} from "../../provider/plan/firewall";
import { sh, using } from "../../provider/scripts/script";
import { expand, jumpHosts } from "../../provider/ssh/route";
import { FakeStack } from "../fake/stack";
import { clusterSettings } from "../support/settings";

describe("a node's kernel settings and packages", () => {
  const refused: [object, string][] = [
    [{ sysctls: { "net.ipv4.ip_forward": 0 } }, "must stay 1"],
    [{ sysctls: { "vm/overcommit_memory": "2" } }, "must stay 1"],
    [{ sysctls: { "vm.swappiness": "1\nkernel.panic = 0" } }, "one line"],
    [{ sysctls: { swappiness: "1" } }, "is not the name of a sysctl"],
    [{ kernelModules: ["nvme_tcp max=1"] }, "no options"],
    [{ packages: ["openssh-server-"] }, "is not the name of a package"],
  ];
  for (const [args, words] of refused)
    it(`cannot be ${JSON.stringify(args)}`, () =>
      void expect(() => nodeSettings("worker", "w", { host: "a", ...args })).to.throw(words));
});

describe("the place of our jump in FORWARD", () => {
  const JUMP = "-A FORWARD -j PULUMI-KUBEADM";
  const UFW = [
    "-A FORWARD -j ufw-before",
    "-A FORWARD -j ufw-reject",
    "-A ufw-before -m state --state INVALID -j DROP",
  ];
  const cases: [string, string[], string][] = [
    ["is the end, where nothing drops all", ["-A FORWARD -d 192.0.2.1/32 -j DROP"], "2"],
    [
      "is before a REJECT",
      ["-A FORWARD -j KUBE-FORWARD", '-A FORWARD -m comment --comment "all else" -j REJECT', JUMP],
      "2",
    ],
    [
      "is before a chain that rejects",
      [...UFW, "-A ufw-reject -j REJECT --reject-with icmp-port-unreachable", JUMP],
      "2",
    ],
    ["stays behind chains that let packets on", [...UFW, JUMP], "kept"],
    [
      "stays behind a chain with narrower rules",
      [
        "-A FORWARD -j own",
        JUMP,
        "-A own -d 10.9.0.0/16 -j DROP",
        "-A own -s 10.244.0.0/16 -j RETURN",
        "-A own -j DROP",
      ],
      "kept",
    ],
    ["stays before a REJECT", [JUMP, "-A FORWARD -j REJECT"], "kept"],
  ];
  for (const [name, rules, place] of cases)
    it(name, () => {
      const script = using("pod-rules", sh`listed() { printf '%s\n' ${rules}; }; jump_place listed`);
      expect(execFileSync("sh", ["-c", script.text], { encoding: "utf8" }).trim()).to.equal(place);
    });
});

describe("the advice on a firewall", () => {
  const cases = {
    "firewalld public": "sudo firewall-cmd --permanent --zone=public --add-port=10250/tcp",
    ufw: "sudo ufw allow 10250/tcp",
    "iptables INPUT": "sudo iptables -I INPUT -p tcp --dport 10250 -j ACCEPT",
    "nftables input inet guard in": "sudo nft insert rule inet guard in tcp dport 10250 accept",
  };
  for (const [printed, command] of Object.entries(cases))
    it(`has the whole command for ${printed}`, () =>
      void expect(
        firewallsIn(printed)
          .flatMap((one) => firewallAdvice("w", one, rulesFor(one, [tcp(10250)])))
          .join(),
      ).to.include(command));
});

describe("what a firewall opens to other nodes", () => {
  const [controlPlane, worker] = [
    { address: "192.0.2.1", isControlPlane: true },
    { address: "192.0.2.2", isControlPlane: false },
  ];
  const cases: [string, string, Source, string[]][] = [
    ["a control plane", "bridge", controlPlane, ["10250/tcp", "8472/udp", "2379/tcp", "2380/tcp", "vrrp"]],
    ["a worker", "bridge", worker, ["10250/tcp", "8472/udp"]],
    ["a worker", "calico", worker, ["10250/tcp", "179/tcp", "4789/udp", "ipip"]],
    ["an IPv6 worker", "calico", { ...worker, address: "fd00::2" }, ["10250/tcp", "179/tcp", "4789/udp"]],
  ];
  for (const [name, plugin, source, expected] of cases)
    it(`is ${expected.join(", ")} for ${name} with ${plugin}`, () => {
      const open = nodeOpenings({ kubelet: 10250, etcd: true, vrrp: true }, carriersOf(plugin), [source]);
      expect(open.map((one) => ("port" in one ? `${one.port}/${one.protocol}` : one.protocol))).to.deep.equal(expected);
      expect(new Set(open.map(({ from }) => from))).to.have.all.keys(source.address);
    });
});

describe("apiPort", () => {
  const settings = (args: object) => clusterSettings("c", { version: "1.34.3", apiPort: 8443, ...args });
  const endpoints: [unknown, number][] = [
    ["api.example", 8443],
    [" fd00::1 ", 8443],
    ["api.example:6443", 6443],
    ["https://api.example", 443],
    [{ virtualIp: "192.0.2.9" }, 8443],
    [undefined, 6444],
  ];
  for (const [endpoint, port] of endpoints)
    it(`makes ${port} the port of the endpoint ${JSON.stringify(endpoint)}`, () =>
      void expect(internalEndpoint(settings({ endpoint }).endpoint).port).to.equal(port));

  const refused: [object, string][] = [
    [{ apiPort: 2379 }, "another part of the cluster uses"],
    [{ apiPort: 30443 }, "range of NodePorts"],
    [{ apiServer: { extraArgs: ["--service-node-port-range=8000-9000"] } }, "range of NodePorts"],
  ];
  for (const [args, words] of refused)
    it(`is refused with ${JSON.stringify(args)}`, () => void expect(() => settings(args)).to.throw(words));
});

describe("a node's own shutdown settings", () => {
  const cases: [Record<string, unknown>, string, string][] = [
    [{}, "30s", "10s"],
    [{ shutdownGracePeriod: "2m" }, "2m", "10s"],
    [{ shutdownGracePeriod: "0s" }, "0s", "0s"],
    [{ shutdownGracePeriod: "5s" }, "5s", "0s"],
    [{ shutdownGracePeriodByPodPriority: [{ priority: 0, shutdownGracePeriodSeconds: 9 }] }, "0s", "0s"],
  ];
  for (const [own, shutdownGracePeriod, shutdownGracePeriodCriticalPods] of cases)
    it(`give periods that the kubelet accepts beside ${JSON.stringify(own)}`, () =>
      void expect({ ...GRACEFUL_SHUTDOWN, ...overGracefulShutdown(own) }).to.include({
        shutdownGracePeriod,
        shutdownGracePeriodCriticalPods,
      }));
});

describe("slowness", () => {
  const cases: [object, number][] = [
    [{}, 1],
    [{ retry: "10s" }, 1],
    [{ retry: "10m" }, 4],
    [{ connect: "10m", command: "45m" }, 3],
    [{ command: "1d" }, 20],
  ];
  for (const [timeouts, factor] of cases)
    it(`is ${factor} with ${JSON.stringify(timeouts)}`, () =>
      void expect(slownessOf(clusterSettings("c", { version: "1.34.3", timeouts }).timeouts)).to.equal(factor));
});

describe("OpenSSH's notation", () => {
  it("lists jump hosts from the first to the last", () => {
    const last = jumpHosts("a,me@[fd00::1]:2222");
    expect(last).to.include({ host: "fd00::1", user: "me", port: 2222 });
    expect(last?.bastion).to.include({ host: "a" });
  });

  it("puts only plain words into a command", () => {
    expect(expand("nc %h 100%%", { h: "a.example" }, true)).to.equal("nc a.example 100%");
    expect(() => expand("nc %r", { r: "a;b" }, true)).to.throw("no plain word");
  });
});

describe("a public address", () =>
  void it("is none of the private, shared or IPv6 ones", () =>
    void expect(["8.8.8.8", "10.0.0.1", "100.64.0.1", "2001:4860::1"].filter(isPublicIpv4)).to.deep.equal([
      "8.8.8.8",
    ])));

describe("the kubelet's journal", () => {
  const failuresIn = (line: string) =>
    execFileSync("sh", [
      "-c",
      using("kubelet-wait", sh`journalctl() { echo ${line}; }; kubelet_failures 0`).text,
    ]).toString();

  it("shows a failure only in a line that ends the kubelet", () => {
    expect(failuresIn('E0101 kubelet.go:1] "Failed to start node shutdown manager" err="no dbus"')).to.equal("");
    expect(failuresIn('E0101 kubelet.go:1] "Failed to start ContainerManager" err="no cgroup"')).to.include(
      "no cgroup",
    );
  });
});

describe("nodes with public addresses", () => {
  it("draw one warning for their cluster", async () => {
    const stack = new FakeStack();
    const nodes = ["h1", "h2"].map((host, index) => ({ host, nodeIp: `8.8.8.${index + 1}` }));
    for (const { host, nodeIp } of nodes) stack.host(host).otherAddress = nodeIp;
    await stack.up({ controlPlanes: { a: nodes[0]! }, workers: { w: nodes[1]! } }).catch(() => undefined);
    expect(stack.warnings.filter((text) => text.includes("from the public address"))).to.have.length(1);
  });
});

describe("a static pod's crash", () => {
  function failureAfter(lastLine: string) {
    const dir = mkdtempSync(join(tmpdir(), "pulumi-kubeadm-"));
    const logs = join(dir, "kube-system_kube-controller-manager-a_1/kube-controller-manager");
    mkdirSync(logs, { recursive: true });
    for (const name of ["1.log", "2.log"]) writeFileSync(join(logs, name), `time stderr F ${lastLine}\n`);
    const calls = sh`pod_logs_dir() { echo ${dir}; }; journalctl() { :; }; pod_failure 0 none 2 kube-controller-manager`;
    const printed = execFileSync("sh", ["-c", using("pod-wait", calls).text]).toString();
    rmSync(dir, { recursive: true });
    return printed;
  }

  it("is found in the kubelet's podLogsDir, unless it only gave up on a slow API server", () => {
    expect(failureAfter("no such controller")).to.equal("kube-controller-manager does not start: no such controller\n");
    expect(failureAfter("failed to wait for apiserver being healthy")).to.equal("");
  });
});
