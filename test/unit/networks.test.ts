import { expect } from "chai";
import { cniFileProblem } from "../../provider/config/cni-file";
import { cniSettings } from "../../provider/config/cni-settings";
import { manifestObjects } from "../../provider/config/values/manifests";
import { nodeSettings } from "../../provider/config/node-settings";
import { valueAt } from "../../provider/config/values/objects";
import { withPodSubnet } from "../../provider/config/render/upstream-networks";
import { parseCluster } from "../../provider/config/settings";
import { rollOutObstacle, type Workload } from "../../provider/plan/workloads";
import { STAND_INS } from "../support/manifests";

const cluster = (networking: object = {}, more = {}) => parseCluster("c", { version: "1.34.3", networking, ...more });
const DUAL = { podSubnet: "10.244.0.0/16, FD00:10:244:0::/56" };

describe("address families", () => {
  it("of the pod subnet choose the default service subnet", () => {
    expect(cluster(DUAL).settings.networking).to.deep.include({
      podSubnet: ["10.244.0.0/16", "fd00:10:244::/56"],
      serviceSubnet: ["10.96.0.0/12", "fd00:10:96::/112"],
    });
  });

  const worker = (args: object) => nodeSettings("worker", "w", { host: "a", ...args }, { cluster: cluster(DUAL) });
  const cases: [string, () => unknown, RegExp][] = [
    [
      "two of one family",
      () => cluster({ podSubnet: ["10.1.0.0/16", "10.2.0.0/16"] }),
      /one for IPv4 and one for IPv6/,
    ],
    ["subnets that disagree", () => cluster({ ...DUAL, serviceSubnet: "10.96.0.0/12" }), /alike, in the same order/],
    ["an IPv6 service range that is too wide", () => cluster({ serviceSubnet: "fd00::/64" }), /from \/108 to \/124/],
    [
      "a virtual IP with IPv6 first",
      () => cluster({ podSubnet: "fd00::/56" }, { endpoint: { virtualIp: "192.0.2.1" } }),
      /needs IPv4/,
    ],
    [
      "a node with one range of two",
      () => worker({ podCidrs: ["10.244.1.0/24"] }),
      /podCidrs must be IPv4 and then IPv6/,
    ],
    [
      "a node's range among the Services",
      () => worker({ podCidrs: ["10.96.1.0/24", "fd01::/80"] }),
      /overlaps networking.serviceSubnet/,
    ],
    ["Flannel with IPv6", () => cniSettings("n", { plugin: "flannel" }, cluster(DUAL).settings), /IPv4 only/],
  ];
  for (const [name, parse, message] of cases) it(`refuse ${name}`, () => void expect(parse).to.throw(message));
});

describe("a manifest", () => {
  const head = "apiVersion: v1\nkind: A\nmetadata: { name: a }\n";

  it("is read as Kubernetes reads it", () => {
    const text =
      `\uFEFF---\n# nothing\n---\n${head}data: { mode: 0644, flag: yes, day: 2030-01-01, time: 12:30 }\n`.replaceAll(
        "\n",
        "\r\n",
      );
    expect(manifestObjects(text).map(({ data }) => data)).to.deep.equal([
      { mode: 420, flag: true, day: "2030-01-01", time: "12:30" },
    ]);
  });

  it("may be a List", () => {
    expect(manifestObjects("kind: List\nitems: [{ apiVersion: v1, kind: A, metadata: { name: a } }]")).to.have.length(
      1,
    );
  });

  for (const [text, message] of [
    ["./cni.yaml", /manifests\[0\] has no apiVersion at line 1.*not a path/],
    [`${head}---\nkind: [`, /is not YAML, at line 5/],
    [`${head}password: *s3cret`, /^(?!.*s3cret).*has an alias that cannot be expanded/],
    [`${head}password: |s3cret`, /^(?!.*s3cret).*is not YAML, at line 4/],
  ] as const) {
    it(`is refused with ${message}`, () => {
      expect(() => cniSettings("n", { plugin: "manifest", manifests: [text] }, cluster().settings)).to.throw(message);
    });
  }
});

describe("the makers' manifests", () => {
  const transformed = (plugin: "flannel" | "calico", text = STAND_INS[plugin]) =>
    withPodSubnet(plugin, manifestObjects(text), "10.32.0.0/14");

  it("get the pod subnet, and keep the rest", () => {
    expect(JSON.parse(valueAt(transformed("flannel")[1], ["data", "net-conf.json"]) as string)).to.deep.equal({
      Network: "10.32.0.0/14",
      Backend: { Type: "vxlan" },
    });
    expect(
      valueAt(transformed("calico")[0], ["spec", "template", "spec", "containers", "0", "env"]),
    ).to.deep.include.members([
      { name: "IP", value: "autodetect" },
      { name: "CALICO_IPV4POOL_CIDR", value: "10.32.0.0/14" },
    ]);
  });

  it("have Flannel use the link of the node's address, unless they name a link", () => {
    const flannelWith = (...args: string[]) => {
      const objects = manifestObjects(STAND_INS.flannel);
      const path = ["2", "spec", "template", "spec", "containers", "0"];
      Object.assign(valueAt(objects, path)!, { name: "kube-flannel", args });
      return valueAt(withPodSubnet("flannel", objects, "10.32.0.0/14"), path);
    };
    expect(flannelWith("--ip-masq")).to.deep.include({
      args: ["--ip-masq", "--iface=$(NODE_ADDRESS)"],
      env: [{ name: "NODE_ADDRESS", valueFrom: { fieldRef: { fieldPath: "status.hostIP" } } }],
    });
    expect(flannelWith("--iface-regex=eth.*")).to.deep.include({ args: ["--iface-regex=eth.*"] });
  });

  it("are refused if they have no place for it", () => {
    expect(() => transformed("calico", STAND_INS.flannel)).to.throw(/no DaemonSet with the container calico-node/);
  });
});

describe("a custom CNI file", () => {
  it("must fit its name", () => {
    const single = JSON.stringify({ cniVersion: "1.0.0", name: "a", type: "ptp" });
    expect(cniFileProblem("10-a.conf", single)).to.equal(undefined);
    expect(cniFileProblem("10-a.conflist", single)).to.include('has no "plugins"');
  });
});

describe("a roll-out", () => {
  const daemons = { observedGeneration: 2, desiredNumberScheduled: 3, updatedNumberScheduled: 2, numberAvailable: 3 };
  const cases: [string, Workload["kind"], Workload["status"], number, RegExp?][] = [
    ["waits for its controller", "DaemonSet", { ...daemons, observedGeneration: 1 }, 0, /not been taken up/],
    ["waits for old pods to be replaced", "DaemonSet", daemons, 0, /2 of 3/],
    ["does not wait for a node that is down", "DaemonSet", daemons, 1],
    [
      "does not count an old replica",
      "Deployment",
      { observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1 },
      0,
      /0 of 1/,
    ],
  ];
  for (const [name, kind, status, down, expected] of cases) {
    it(name, () => {
      const obstacle = rollOutObstacle(
        { kind, metadata: { name: "a", generation: 2 }, spec: {}, status } as Workload,
        down,
      );
      expect(obstacle ?? "done").to.match(expected ?? /^done$/);
    });
  }
});
