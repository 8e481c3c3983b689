import { expect } from "chai";
import { cniSettings } from "../../provider/config/cni-settings";
import { nodeSettings } from "../../provider/config/node-settings";
import { UNKNOWN } from "../../provider/config/values/unknown";
import { toWire, validate } from "../../sdk/wire";
import { clusterSettings } from "../support/settings";

const cluster = (args: object) => clusterSettings("prod", toWire({ version: "1.34.3", ...args }));
const worker = (args: object) => nodeSettings("worker", "w", toWire({ host: "192.0.2.1", ...args }));

describe("bad arguments", () => {
  const cyclic: Record<string, unknown> = {};
  cyclic.kubeProxy = cyclic;
  const cases: [string, () => unknown, RegExp][] = [
    [
      "a misspelt key",
      () => cluster({ netwroking: {} }),
      /Cluster "prod" has an unknown key "netwroking". Did you mean "networking"\?/,
    ],
    [
      "a misspelt inner key",
      () => cluster({ networking: { podsubnet: "" } }),
      /networking has an unknown key.*"podSubnet"/,
    ],
    ["no version", () => clusterSettings("prod", {}), /version is required/],
    ["a version read as a number", () => cluster({ version: 1.3 }), /version is the number 1\.3.*all three parts/],
    ["a version with no patch", () => cluster({ version: "1.34" }), /not a full version/],
    ["an old version", () => cluster({ version: "1.30.9" }), /from 1\.31 to 1\.37/],
    ["a malformed subnet", () => cluster({ networking: { podSubnet: "10.244.0.0" } }), /podSubnet.*is not a subnet/],
    [
      "a subnet with host bits",
      () => cluster({ networking: { podSubnet: "10.244.1.0/16" } }),
      /Write "10\.244\.0\.0\/16"/,
    ],
    [
      "overlapping subnets",
      () => cluster({ networking: { podSubnet: "10.96.0.0/16" } }),
      /podSubnet .* overlaps networking.serviceSubnet/,
    ],
    [
      "a service range that is too wide",
      () => cluster({ networking: { serviceSubnet: "172.0.0.0/8" } }),
      /from \/12 to \/28/,
    ],
    ["a virtual IP among the pods", () => cluster({ endpoint: { virtualIp: "10.244.0.9" } }), /virtualIp is inside/],
    [
      "a flag split in two",
      () => cluster({ apiServer: { extraArgs: ["--v", "2"] } }),
      /extraArgs has no flag name in entry 2/,
    ],
    ["a path for a key", () => cluster({ ssh: { privateKey: "~/.ssh/id_rsa" } }), /ssh\.privateKey is a path/],
    [
      "a public key",
      () => worker({ ssh: { bastion: { host: "b", privateKey: "ssh-rsa AAAAB3" } } }),
      /bastion\.privateKey is a public key/,
    ],
    ["a password of two lines", () => cluster({ ssh: { sudoPassword: "a\nb" } }), /sudoPassword must be one line/],
    ["a bastion with no host", () => cluster({ ssh: { bastion: { user: "a" } } }), /bastion\.host is required/],
    ["half a login", () => cluster({ install: { registries: { "a.example": { username: "a" } } } }), /Give both/],
    ["a path for a CA", () => cluster({ install: { trustedCAs: ["ca.pem"] } }), /text of a PEM certificate/],
    [
      "anonymous access turned off",
      () => cluster({ apiServer: { extraArgs: { "anonymous-auth": false } } }),
      /anonymous\.conditions/,
    ],
    [
      "too many flags",
      () => cluster({ scheduler: { extraArgs: Array(2001).fill("--v=1") } }),
      /extraArgs has over 2000 entries/,
    ],
    [
      "a flag that no process can take",
      () => worker({ kubeletExtraArgs: { a: "x".repeat(2 ** 17) } }),
      /--a of over 100 KiB/,
    ],
    ["a value that holds itself", () => validate(cyclic, cluster as () => unknown), /kubeProxy.* holds itself/],
    [
      "an etcd that kubeadm cannot run",
      () => cluster({ version: "1.36.0", etcd: { imageTag: "3.5.24-0" } }),
      /to a 3\.6 release/,
    ],
    ["broken TOML", () => cluster({ install: { containerdConfig: "a = 1\n[x" } }), /not TOML, at line 2/],
    ["a bad label key", () => worker({ labels: { "a b": "c" } }), /WorkerNode "w": labels "a b" is not a valid key/],
    ["a bad label value", () => worker({ labels: { a: "b c" } }), /labels\.a "b c" is not a valid value/],
    ["a label that lost digits", () => worker({ labels: { release: 1.1 } }), /Put it in quotes/],
    [
      "a misspelt effect",
      () => worker({ taints: [{ key: "a", effect: "noschedule" }] }),
      /taints\[0\]\.effect.*"NoSchedule"/,
    ],
    ["a user in the host", () => worker({ host: "ops@192.0.2.1" }), /a user goes in ssh\.user/],
    ["a mistyped address", () => worker({ host: "192.0.2.256" }), /not an address/],
    [
      "a duration with no unit",
      () => worker({ drain: { timeout: 90 } }),
      /drain\.timeout must be a duration with a unit/,
    ],
    ["an unknown plugin", () => cniSettings("pods", { plugin: "brigde" }, cluster({})), /Did you mean "bridge"/],
  ];
  for (const [name, parse, message] of cases) it(`names ${name}`, () => void expect(parse).to.throw(message));

  it("never quote what was given as a key", () => {
    expect(() => cluster({ ssh: { privateKey: "keys/c2VjcmV0" } })).to.throw(/^(?!.*c2VjcmV0).*is a path/);
  });

  it("are all reported at once", () => {
    expect(() => cluster({ version: 1.3, certSANs: ["https://a"] })).to.throw(/version[^]*certSANs\[0\]/);
  });
});

describe("arguments as people type them", () => {
  const cases: [string, object, object][] = [
    ["a leading v", { version: "v1.34.3" }, {}],
    ["stray spaces", { version: " 1.34.3\n", networking: { podSubnet: " 10.244.0.0/16 " } }, {}],
    ["one subnet as a list", { networking: { podSubnet: ["10.244.0.0/16"] } }, {}],
    ["a quoted port", { ssh: { port: "22" } }, {}],
    ["null for the default", { networking: null, ssh: { user: null } }, {}],
    ["an endpoint as a URL", { endpoint: "https://API.example.com:6443/" }, { endpoint: "api.example.com" }],
    [
      "flags as a map",
      { scheduler: { extraArgs: { z: 1, "--a": ["1", "2"] } } },
      { scheduler: { extraArgs: ["--z=1", "a=1", "--a=2"] } },
    ],
  ];
  for (const [name, typed, clean] of cases)
    it(`reads ${name}`, () => void expect(cluster(typed)).to.deep.equal(cluster(clean)));
});

describe("unknown values", () => {
  it("are no error at any depth", () => {
    expect(
      cluster({
        version: UNKNOWN,
        networking: UNKNOWN,
        endpoint: { virtualIp: UNKNOWN },
        apiServer: { extraArgs: [UNKNOWN] },
      }),
    ).to.deep.include({ version: UNKNOWN, networking: UNKNOWN });
    expect(
      worker({
        host: UNKNOWN,
        labels: { a: UNKNOWN },
        taints: [UNKNOWN, { key: UNKNOWN, effect: "NoSchedule" }, { key: UNKNOWN, effect: "NoSchedule" }],
      }).labels,
    ).to.deep.equal({
      a: UNKNOWN,
    });
  });

  it("do not hide a mistake beside them", () => {
    expect(() => worker({ host: UNKNOWN, lables: {} })).to.throw(/"labels"/);
  });
});

describe("a control plane", () => {
  const taints = (args: object, hasWorkers: boolean) =>
    nodeSettings("controlPlane", "cp", { host: "a", ...args }, { hasWorkers }).taints;

  it("is tainted only when there are workers, unless the program says otherwise", () => {
    expect([taints({}, true).length, taints({}, false).length, taints({ taints: [] }, true).length]).to.deep.equal([
      1, 0, 0,
    ]);
  });
});

describe("a bastion in a stronger layer", () => {
  const over = (host: string) =>
    cluster({
      clusterClass: { ssh: { bastion: { host: "a", password: "of a" } } },
      ssh: { bastion: { host, port: 2 } },
    }).ssh.bastion;

  it("takes the weaker one's settings only if it is the same machine", () =>
    void expect([over("a"), over("b")]).to.deep.equal([
      { host: "a", password: "of a", port: 2 },
      { host: "b", port: 2 },
    ]));
});
