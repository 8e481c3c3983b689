import { expect } from "chai";
import { nodeSettings } from "../../provider/config/node-settings";
import { asJson, type Bag } from "../../provider/config/values/objects";
import { InvalidInput } from "../../provider/config/schema/parse";
import { parseCluster, type Role } from "../../provider/config/settings";
import { UNKNOWN } from "../../provider/config/values/unknown";
import { clusterForControlPlane, memberSettings, clusterForWorker } from "../../provider/config/resource-inputs";
import { networkHazards } from "../../provider/plan/hazards/kube-proxy";
import { checkClusterHazards, checkNodeHazards } from "../../provider/resources/hazard-checks";
import { toWire } from "../../sdk/wire";
import { newRun } from "../support/run";

/** A cluster's arguments, and beside them what is true of the node that is checked. */
type Program = Bag & { role?: Role; hostId?: string; clusterId?: string; count?: number; foreignFlags?: object };
type Check = (warn: (text: string) => void) => void;

const run = newRun();
let clusters = 0;

function inputsOf(name: string, program: Program) {
  const { role = "controlPlane", hostId = "a", clusterId = "id", count = 1, foreignFlags, ...args } = program;
  const parsed = parseCluster(name, toWire({ version: "1.34.3", ...args }));
  const { settings } = parsed;
  const machine = { hostId } as never;
  const controlPlanes = Array.from({ length: count }, () => machine);
  const view = clusterForControlPlane(name, settings);
  const node = {
    ...memberSettings(nodeSettings(role, "n", { host: "192.0.2.1" }, { cluster: parsed }), settings.version),
    ...{ machine, clusterId, controlPlanes, foreignFlags },
    cluster: role === "worker" ? clusterForWorker(name, settings) : view,
  };
  return { settings, node: asJson(node), cluster: asJson({ ...view, controlPlanes }) };
}

function outcomeOf(check: Check): string {
  const warnings: string[] = [];
  try {
    check((text) => warnings.push(`warned: ${text}`));
    return warnings.join("\n");
  } catch (error) {
    if (!(error instanceof InvalidInput)) throw error;
    return error.problems.map((problem) => `refused: ${problem}`).join("\n");
  }
}

function ofNode(before: Program | undefined, after: Program, name = `c${clusters++}`): string {
  const { settings, node } = inputsOf(name, after);
  return outcomeOf((warn) => checkNodeHazards(run, "n", settings, node, before && inputsOf(name, before).node, warn));
}

function ofCluster(before: Program | undefined, after: Program): string {
  const name = `c${clusters++}`;
  return outcomeOf((warn) =>
    checkClusterHazards(run, {}, inputsOf(name, after).cluster, before && inputsOf(name, before).cluster, warn),
  );
}

/** Exactly one message, of this kind and with this text. */
function expectOne(outcome: string, kind: "refused" | "warned", text: string) {
  expect(outcome)
    .to.match(new RegExp(`^${kind}: .*$`))
    .and.include(text);
}

const flagsOf =
  (component: string) =>
  (...extraArgs: string[]): Program => ({ [component]: { extraArgs } });
const api = flagsOf("apiServer");
const manager = flagsOf("controllerManager");
const scheduler = flagsOf("scheduler");
const etcd = flagsOf("etcd");
const kubelet = (settings: unknown): Program => ({ nodeDefaults: { kubelet: settings } });
const kubeletFlags = (...kubeletExtraArgs: string[]): Program => ({ nodeDefaults: { kubeletExtraArgs } });
const file = (path: string, more = {}): Program => ({ nodeDefaults: { files: { [path]: { content: "x", ...more } } } });
const volume = (flag: string, mount: object): Program => ({
  apiServer: { extraArgs: [flag], extraVolumes: [{ name: "v", hostPath: "/srv", ...mount }] },
});
const configFile = (flag: string, content: string): Program => ({
  ...api(`--${flag}=/etc/a.yaml`),
  ...file("/etc/a.yaml", { content, mountInto: ["apiServer"] }),
});
const DEFAULT = "https://kubernetes.default.svc.cluster.local";
const issuers = (...names: string[]) => api(...names.map((name) => `--service-account-issuer=${name}`));
const titleOf = (...programs: Program[]) => programs.map((program) => JSON.stringify(program)).join(" to ");
const PKI = "/etc/kubernetes/pki";

describe("a setting that is sure to break a cluster", () => {
  const cases: [Program, string][] = [
    [etcd("--wal-dir=/mnt/wal"), "write-ahead log"],
    [etcd("--wal-dir=/var/lib/etcd-wal"), "write-ahead log"],
    [api("--authorization-mode=RBAC"), "lacks Node"],
    [api("--authorization-mode=Node"), "lacks RBAC"],
    [api("--bind-address=127.0.0.1"), "single address"],
    [api("--runtime-config=api/all=false,api/v1=true"), "turns off apps/v1"],
    [api("--runtime-config=coordination.k8s.io/v1=false"), "turns off coordination.k8s.io/v1,"],
    [api("--enable-admission-plugins=AlwaysDeny"), "every write"],
    [api("--disable-admission-plugins=PodSecurity,ServiceAccount"), "no token"],
    [kubelet({ staticPodPath: "" }), "stops etcd"],
    [kubeletFlags("--pod-manifest-path=/srv"), "stops etcd"],
    [file(`${PKI}/sa.key`), "service account token"],
    [file(`${PKI}//etcd/../etcd/peer.key`), "for etcd"],
    [file(`${PKI}/front-proxy-ca.crt`), "for the API server"],
    [file("/var/lib/etcd/member/snap/db"), "etcd's data"],
    [{ ...file("/var/lib/kubelet/pki/kubelet-client-current.pem"), role: "worker" }, "kubelet renews"],
  ];
  for (const [program, text] of cases) {
    it(`is refused only when it is new: ${titleOf(program)}`, () => {
      expectOne(ofNode({ role: program.role }, program), "refused", text);
      expectOne(ofNode(program, program), "warned", text);
      expectOne(ofNode(undefined, program), "warned", text);
    });
  }
});

describe("a setting that may break a cluster", () => {
  const cases: [Program, string][] = [
    [api("--authorization-mode=RBAC,Webhook"), "unless your own authorizer"],
    [api("--authorization-mode=AlwaysAllow"), "controls the cluster"],
    [api("--bind-address=192.0.2.1"), "single address"],
    [api("--enable-bootstrap-token-auth=False"), "no node can join"],
    [api("--allow-privileged=false"), "kube-proxy"],
    [api("--endpoint-reconciler-type=none"), "kubernetes Service"],
    [api("--service-node-port-range=80-32767"), "covers a port"],
    [api("--etcd-compaction-interval=0s"), "refuses writes"],
    [api(`--kubelet-certificate-authority=${PKI}/ca.crt`), "self-signed"],
    [configFile("authorization-config", "authorizers: [{ type: RBAC }]"), "no Node authorizer"],
    [manager("--controllers=*"), "leaves out tokencleaner"],
    [manager("--controllers=*,bootstrapsigner,tokencleaner,-csrsigning"), "leaves out csrsigning"],
    [manager("--controllers=*,bootstrapsigner,tokencleaner,-node-ipam-controller"), "leaves out nodeipam"],
    [manager("--use-service-account-credentials=false"), "RBAC roles"],
    [manager("--enable-garbage-collector=false"), "leave their pods"],
    [manager("--node-monitor-grace-period=10s"), "heartbeats"],
    [{ ...scheduler("--leader-elect=false"), count: 3 }, "act at once"],
    [etcd("--unsafe-no-fsync"), "power cut"],
    [etcd(`--config-file=${PKI}/etcd/etcd.yaml`), "ignore every flag"],
    [etcd("--strict-reconfig-check=false"), "quorum"],
    [etcd("--max-request-bytes=1000"), "large objects"],
    [etcd("--peer-cert-allowed-cn=etcd"), "other names"],
    [etcd("--log-outputs=stderr,/var/log/etcd.log"), "no writable volume of etcd"],
    [api("--audit-policy-file=/etc/audit.yaml"), 'mountInto: ["apiServer"]'],
    [{ ...api("--audit-policy-file=/etc/a"), ...file("/etc/a", { mountInto: ["scheduler"] }) }, "does not mount"],
    [api(`--oidc-ca-file=${PKI}-old/ca.crt`), "does not mount"],
    [api(`--tls-sni-cert-key=${PKI}/a.crt,/etc/a.key:example.com`), "does not mount"],
    [scheduler(`--config=${PKI}/scheduler.yaml`), "into kube-scheduler"],
    [api("--audit-log-path=/var/log/audit.log"), "no writable volume"],
    [volume("--audit-log-path=/audit/log", { mountPath: "/audit", readOnly: true }), "no writable volume"],
    [kubelet({ maxPod: 200 }), 'Did you mean "maxPods"?'],
    [kubelet({ maxpods: 3 }), 'Did you mean "maxPods"?'],
    [kubelet({ constructor: 1 }), "newer Kubernetes"],
    [kubelet({ maxPods: "lots" }), "Give a whole number"],
    [kubelet({ authentication: { webhook: { enable: true } } }), "kubelet.authentication.webhook.enable is not"],
    [kubelet({ shutdownGracePeriod: 30 }), "a duration"],
    [kubelet({ imageMaximumGCAge: "7d" }), "a duration"],
    [kubelet({ allowedUnsafeSysctls: "net.*" }), "a list"],
    [kubelet({ featureGates: { A: "maybe" } }), "kubelet.featureGates.A has the wrong type"],
    [kubelet({ reservedMemory: [{ numaNod: 0 }] }), "kubelet.reservedMemory[0].numaNod"],
    [kubelet({ cgroupDriver: "cgroupfs" }), "not systemd"],
    [kubelet({ clusterDNS: ["8.8.8.8"] }), "CoreDNS"],
    [kubelet({ clusterDomain: "corp" }), "dnsDomain"],
    [kubelet({ rotateCertificates: false }), "certificate ends"],
    [kubelet({ authentication: { x509: { clientCAFile: "/a" } } }), "cluster's CA"],
    [kubelet({ authorization: { mode: "AlwaysAllow" } }), "run commands"],
    [kubeletFlags("--register-node=false"), "--register-node in kubeletExtraArgs"],
    [kubeletFlags("--address=127.0.0.1"), "loopback"],
    [file("/var/lib/kubelet/pki/kubelet.crt"), "serving certificate"],
  ];
  for (const [program, text] of cases)
    it(`draws a warning: ${titleOf(program)}`, () => expectOne(ofNode({}, program), "warned", text));
});

describe("a harmless setting, or one that is not known yet", () => {
  const cases: Program[] = [
    {},
    api("--authorization-mode=Node", "--authorization-mode=RBAC,Webhook"),
    api("--bind-address=::", "--etcd-prefix=registry/", "--audit-log-path=-", `--oidc-ca-file=${PKI}/oidc.crt`),
    api("--runtime-config=api/all=false,api/ga=true,api/beta=false", "--service-node-port-range=20000-32767"),
    { ...api("--audit-policy-file=/etc/a"), ...file("/etc/a", { mountInto: ["apiServer"] }) },
    volume("--audit-log-path=/audit/log", { mountPath: "/audit" }),
    configFile("authorization-config", "authorizers: [{ type: Node }, { type: RBAC }]"),
    configFile("authorization-config", "a: *nowhere"),
    manager("--bind-address=0.0.0.0", "--leader-elect=false", "--node-cidr-mask-size=24"),
    manager("--controllers=*,bootstrap-signer-controller,tokencleaner,-ttl"),
    etcd("--wal-dir=/var/lib/etcd/member/wal/", "--unsafe-no-fsync=false"),
    file(`${PKI}/oidc-ca.crt`),
    file(`${PKI}/apiserver-public.crt`),
    file("/var/lib/kubelet/seccomp/audit.json"),
    { ...file(`${PKI}/sa.key`), role: "worker" },
    { ...kubelet({ staticPodPath: "" }), role: "worker" },
    kubelet({ maxPods: "200", evictionHard: { "memory.available": 100 }, clusterDNS: ["10.96.0.10"], logging: null }),
    kubelet({ clusterDNS: ["169.254.20.10"], staticPodPath: "/etc/kubernetes/manifests/" }),
    {
      nodeDefaults: {
        kubelet: { staticPodPath: "" },
        kubeletExtraArgs: ["--pod-manifest-path=/etc/kubernetes/manifests"],
      },
    },
    api("--authorization-mode=RBAC", UNKNOWN),
    { apiServer: UNKNOWN, etcd: UNKNOWN, controllerManager: UNKNOWN, networking: UNKNOWN, nodeDefaults: UNKNOWN },
    { ...kubelet({ maxPods: UNKNOWN, staticPodPath: UNKNOWN, clusterDNS: [UNKNOWN], authentication: UNKNOWN }) },
    { ...api("--audit-policy-file=/etc/a"), ...file("/etc/a", { mountInto: UNKNOWN }) },
    { ...api("--audit-policy-file=/etc/a"), nodeDefaults: { files: { "/etc/a": UNKNOWN } } },
    volume("--audit-log-path=/audit/log", { mountPath: UNKNOWN }),
  ];
  for (const program of cases)
    it(`draws nothing: ${titleOf(program)}`, () => expect(ofNode({ role: program.role }, program)).to.equal(""));
});

describe("an edit of a running cluster", () => {
  const wal = etcd("--wal-dir=/mnt/wal");
  const database = "/var/lib/etcd/member/snap/db";
  const mounted = { ...api("--audit-policy-file=/etc/a"), ...file("/etc/a", { mountInto: ["apiServer"] }) };
  const cases: [Program, Program, "refused" | "warned", string][] = [
    [{}, issuers("new"), "refused", DEFAULT],
    [issuers("new", DEFAULT), {}, "refused", "drops the issuer"],
    [issuers("new", DEFAULT), issuers("new"), "warned", "drops an issuer"],
    [{}, api("--api-audiences=new"), "refused", "none of the audiences"],
    [api("--api-audiences=a"), {}, "refused", "none of the audiences"],
    [api("--api-audiences=a,b"), api("--api-audiences=b"), "warned", "drops an audience"],
    [{}, api("--etcd-prefix=/other"), "refused", "none of the cluster's objects"],
    [api("--etcd-prefix=/other"), {}, "refused", "none of the cluster's objects"],
    [api("--authorization-mode=AlwaysDeny"), api("--authorization-mode=RBAC"), "warned", "lacks Node"],
    [wal, {}, "refused", "take a backup"],
    [{}, etcd("--wal-dir=/var/lib/etcd/wal"), "refused", "without its write-ahead log"],
    [wal, { etcd: { extraArgs: { "wal-dir": null } } }, "warned", "Go on only if"],
    [wal, { hostId: "b" }, "warned", "Go on only if"],
    [{}, manager("--node-cidr-mask-size=26"), "warned", "nodes keep the ranges"],
    [{}, manager("--allocate-node-cidrs=false"), "warned", "no pod range"],
    [{}, kubeletFlags("--root-dir=/data"), "warned", "loses the volumes"],
    [{}, { profile: "cis" }, "warned", "below Pod Security's baseline"],
    [mounted, { ...mounted, ...file("/etc/a") }, "warned", "does not mount"],
    [file(`${PKI}/sa.key`), {}, "warned", "Put the entry back"],
    [file(database), file(database, { content: "y" }), "refused", "new content"],
    [{}, { ...issuers("new"), clusterId: UNKNOWN }, "refused", "drops the issuer"],
    [{}, { ...issuers("new"), adopt: true }, "warned", "drops the issuer"],
    [issuers("old"), { ...issuers("new"), adopt: true }, "refused", "drops the issuer"],
    [
      { foreignFlags: { apiServer: ["--etcd-prefix=/other"] } },
      { apiServer: { extraArgs: { "etcd-prefix": null } } },
      "refused",
      "none of the cluster's objects",
    ],
  ];
  for (const [before, after, kind, text] of cases)
    it(`is ${kind}: ${titleOf(before, after)}`, () => expectOne(ofNode(before, after), kind, text));

  const foreign = { foreignFlags: { apiServer: ["--service-account-issuer=old", "--audit-policy-file=/etc/a"] } };
  const harmless: [Program, Program][] = [
    [{}, issuers(DEFAULT, "new")],
    [issuers(DEFAULT, "new"), issuers("new", DEFAULT)],
    [issuers("new"), issuers("new")],
    [issuers("new"), api(UNKNOWN)],
    [{}, api(`--api-audiences=new,${DEFAULT}`)],
    [
      { networking: { dnsDomain: "corp" } },
      { networking: { dnsDomain: "corp" }, ...issuers("https://kubernetes.default.svc.corp") },
    ],
    [foreign, {}],
    [foreign, issuers("old")],
    [{}, { ...issuers("new"), clusterId: UNKNOWN, hostId: UNKNOWN }],
  ];
  for (const [before, after] of harmless)
    it(`draws nothing: ${titleOf(before, after)}`, () => expect(ofNode(before, after)).to.equal(""));

  it("leaves a new cluster free to choose its issuer, prefix and ranges", () => {
    const flags = api("--service-account-issuer=new", "--api-audiences=a", "--etcd-prefix=/other");
    expect(ofNode(undefined, { ...flags, ...manager("--node-cidr-mask-size=26") })).to.equal("");
  });

  it("warns once for all the nodes of a cluster, and quotes no value", () => {
    const program = { ...kubelet({ maxPods: "hunter2" }), role: "worker" as const };
    expect(ofNode(undefined, program, "shared"))
      .to.include("maxPods")
      .and.not.include("hunter2");
    expect(ofNode(undefined, program, "shared")).to.equal("");
  });
});

describe("the Cluster's own check", () => {
  it("warns of kube-proxy's settings", () => {
    const of = (kubeProxy: unknown) => ofCluster(undefined, { kubeProxy });
    expectOne(of({ mod: "ipvs" }), "warned", 'Did you mean "mode"?');
    expectOne(of({ ipvs: { strictArp: true } }), "warned", 'Did you mean "strictARP"?');
    expectOne(of({ conntrack: 0 }), "warned", "an object");
    expectOne(of({ clusterCIDR: "10.0.0.0/8" }), "warned", "podSubnet");
    expect([false, UNKNOWN, { mode: "ipvs", clusterCIDR: "10.244.0.0/16" }].map(of)).to.deep.equal(["", "", ""]);
  });

  it("leaves flags to the control planes, unless an upgrade would apply them first or all are new", () => {
    expect(ofCluster({}, issuers("new"))).to.equal("");
    expectOne(ofCluster({}, { ...issuers("new"), version: "1.34.4" }), "refused", "drops the issuer");
    expectOne(ofCluster({}, { ...issuers("new"), hostId: "b" }), "warned", "drops the issuer");
    expect(ofCluster(etcd("--wal-dir=/a"), { ...etcd("--wal-dir=/a"), version: "1.34.4" })).to.equal("");
  });
});

describe("a network without kube-proxy", () => {
  it("draws a warning unless it may bring a replacement", () => {
    const plugins = ["bridge", "flannel", "calico", "manifest", "custom"] as const;
    expect(plugins.map((plugin) => networkHazards(plugin, false).length)).to.deep.equal([1, 1, 1, 0, 0]);
    expect(networkHazards("bridge", true)).to.deep.equal([]);
  });
});

describe("an override of the CIS profile", () => {
  const overrides: [Program, string | undefined][] = [
    [{}, undefined],
    [{ role: "worker" }, undefined],
    [
      {
        apiServer: {
          extraArgs: ["--audit-log-maxage=90"],
          extraVolumes: [{ name: "a", hostPath: "/a", mountPath: "/a" }],
        },
      },
      undefined,
    ],
    [{ apiServer: { extraArgs: ["--audit-log-maxage=7"] } }, "1.2.17"],
    [{ apiServer: { extraArgs: { profiling: null } } }, "1.2.15"],
    [{ controllerManager: { extraArgs: ["--bind-address=0.0.0.0"] } }, "1.3.7"],
    [{ certificates: { kubeletServing: false } }, "1.2.5"],
    [{ encryptSecrets: false }, "1.2.27"],
    [{ kubeProxy: { metricsBindAddress: "0.0.0.0:10249" } }, "4.3.1"],
    [{ role: "worker", nodeDefaults: { kubelet: { makeIPTablesUtilChains: false } } }, "4.2.6"],
    [{ role: "worker", nodeDefaults: { kubeletExtraArgs: ["--anonymous-auth=true"] } }, "4.2.1"],
  ];
  for (const [program, control] of overrides)
    it(`${JSON.stringify(program)} breaks ${control ?? "nothing"}`, () => {
      const outcome = ofNode(undefined, { profile: "cis", ...program });
      if (control) expect(outcome).to.include(`breaks control ${control} of`);
      else expect(outcome).to.equal("");
    });
});
