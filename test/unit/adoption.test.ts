import fc from "fast-check";
import { expect } from "chai";
import { surplus, underlay, unnamed } from "../../provider/config/inheritance";
import { configuredFlags, fullConfiguration } from "../../provider/config/render/control-plane-spec";
import { clusterConfiguration } from "../../provider/config/render/kubeadm";
import { overridesOf, overridesPatch, withOverrides } from "../../provider/config/render/pod-overrides";
import { hostPathOf } from "../../provider/config/render/static-pod";
import { execWord, execWordsIn } from "../../provider/config/render/units";
import { clusterForControlPlane } from "../../provider/config/resource-inputs";
import { asJson, type Bag } from "../../provider/config/values/objects";
import { endpointMismatch, fixedSettingsIn, mismatches } from "../../provider/plan/adoption";
import { clusterArguments } from "../../provider/plan/discovery";
import { withAdoptionEnded } from "../../provider/plan/ownership";
import type { MachineRecord } from "../../provider/stored/machine-record";
import type { StaticPod } from "../../provider/stored/static-pod";
import { holds } from "../support/seed";
import { clusterSettings } from "../support/settings";

const networking = { podSubnet: "10.244.0.0/16", serviceSubnet: "10.96.0.0/12", dnsDomain: "cluster.local" };
const stored = {
  kubernetesVersion: "v1.34.3",
  controlPlaneEndpoint: "api",
  imageRepository: "registry.k8s.io",
  networking,
};
const viewOf = (args: object) => clusterForControlPlane("c", clusterSettings("c", { version: "1.34.3", ...args }));

function differences(configuration: Bag, args: object) {
  const view = viewOf(args);
  const wanted = { ...view, hasExternalEtcd: false, etcdImageTag: view.etcd.imageTag };
  const live = fixedSettingsIn({ ...stored, ...configuration }, "https://192.0.2.1:6443");
  return [...new Set([...mismatches(live, wanted, view.allocatesRanges), ...endpointMismatch(live, wanted)])];
}

describe("a cluster to adopt", () => {
  const endpoint = "api:6443";
  const noPods = { networking: { ...networking, podSubnet: undefined } };
  const cases: [string, Bag, object, string[]][] = [
    ["matches with the port left out", {}, { endpoint }, []],
    [
      "lists every live value",
      { kubernetesVersion: "v1.33.4" },
      { networking: { dnsDomain: "x" } },
      ["version", "endpoint", "networking.dnsDomain"],
    ],
    [
      "takes its nodes' server for a missing endpoint",
      { controlPlaneEndpoint: undefined },
      { endpoint: "192.0.2.1" },
      [],
    ],
    [
      "keeps its own virtual IP",
      { controlPlaneEndpoint: "192.0.2.9" },
      { endpoint: { virtualIp: "192.0.2.9" } },
      ["endpoint"],
    ],
    ["keeps its own proxy on the loopback", { controlPlaneEndpoint: "127.0.0.1:6444" }, {}, ["endpoint"]],
    ["with no pod subnet needs the allocator off", noPods, { endpoint }, ["networking.podSubnet"]],
    ["and then matches", noPods, { endpoint, controllerManager: { extraArgs: ["--allocate-node-cidrs=false"] } }, []],
    ["needs its pinned etcd named", { etcd: { local: { imageTag: "3.5.16-0" } } }, { endpoint }, ["etcd.imageTag"]],
    ["needs its external etcd named", { etcd: { external: {} } }, { endpoint }, ["etcd.external"]],
  ];
  for (const [name, configuration, args, expected] of cases)
    it(
      name,
      () => void expect(differences(configuration, args).map((line) => line.split(" ")[0])).to.deep.equal(expected),
    );

  it("is matched by the arguments that discover gives", () => {
    for (const [, configuration] of cases.filter(([name]) => !name.includes("external"))) {
      const discovery = {
        configuration: { ...stored, ...configuration },
        server: "https://192.0.2.1:6443",
        pods: {},
        hasKubeProxy: true,
        address: "192.0.2.1",
        nodes: [],
        isOurs: false,
        keepalived: "",
      };
      expect(differences(configuration, clusterArguments(discovery))).to.deep.equal([]);
    }
  });

  it("loses the claims of its former stack once the adoption ends", () => {
    const [old, own] = ["old", "own"].map((hostId) => ({ hostId, resource: hostId }));
    const record = { claims: [old, own], adoption: { previous: { claims: [old] } } } as MachineRecord;
    expect(withAdoptionEnded(record)).to.deep.equal({ claims: [own], formerHostIds: ["old"] });
  });
});

describe("what is inherited", () => {
  const leaves = fc.dictionary(fc.constantFrom("a", "b", "c"), fc.integer({ min: 0, max: 2 }), { minKeys: 1 });
  const settings = fc.dictionary(fc.constantFrom("x", "y", "z"), leaves).map(asJson);

  it("gives back all that was live, and the program wins", () =>
    holds(
      fc.property(settings, settings, settings, (base, edits, program) => {
        const live = underlay(base, edits);
        const inherited = unnamed(surplus(live, base), program);
        expect(underlay(base, underlay(inherited, program))).to.deep.equal(underlay(live, program));
      }),
    ));

  it("keeps a flag of kubeadm's ConfigMap until the program sets or removes it", () => {
    const configuration = {
      scheduler: { extraArgs: ["a", "b", "c"].map((name) => ({ name, value: "old" })) },
      dns: { disabled: true },
    };
    const view = viewOf({
      scheduler: {
        extraArgs: [
          { name: "a", value: "new" },
          { name: "b", value: null },
        ],
      },
    });
    const podSettings = { scheduler: { flags: view.scheduler.extraArgs, mounts: [], inputsHash: "" } };
    const full = fullConfiguration({ configuration: clusterConfiguration(view), podSettings }, { configuration });
    expect(configuredFlags(full, "scheduler")).to.deep.equal(["--c=old", "--a=new"]);
    expect(full.dns).to.deep.equal({ disabled: true });
  });

  const etcd = (image: string, dataDir: string, flags: string[], more = {}, spec = {}): StaticPod => ({
    spec: {
      containers: [
        { image, command: ["etcd", ...flags], volumeMounts: [{ name: "data", mountPath: "/var/lib/etcd" }], ...more },
      ],
      volumes: [{ name: "data", hostPath: { path: dataDir } }],
      ...spec,
    },
  });

  it("carries a pod's hand edits over to the next release's", () => {
    const edited = (image: string, flags: string[]) =>
      etcd(image, "/mnt/etcd", flags, { resources: { limits: { cpu: "1" } } }, { dnsPolicy: "None" });
    const overrides = overridesOf(
      edited("old", ["--a=edited"]),
      etcd("old", "/var/lib/etcd", ["--a=1", "--dropped=1"]),
    );
    const next = withOverrides(etcd("new", "/var/lib/etcd", ["--new=1", "--a=1", "--dropped=1"]), overrides);
    expect(next).to.deep.equal(edited("new", ["--new=1", "--a=edited"]));
    expect(overridesPatch(next, overrides)).to.deep.include({ op: "add", path: "/spec/dnsPolicy", value: "None" });
    expect([hostPathOf(next, "/var/lib/etcd/member"), hostPathOf(next, "/var/lib/etcd2")]).to.deep.equal([
      "/mnt/etcd/member",
      undefined,
    ]);
  });

  it("reads a kubelet's flags back from our unit", () =>
    holds(
      fc.property(fc.array(fc.string({ unit: "binary-ascii" })), (words) => {
        expect(execWordsIn(`ExecStart=/bin/kubelet $ARGS ${words.map(execWord).join(" ")}`)).to.deep.equal(words);
      }),
    ));
});
