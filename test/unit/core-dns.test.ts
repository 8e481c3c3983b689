import { expect } from "chai";
import {
  adoptionDnsPatch,
  configMapOf,
  corefileOf,
  crowdedPod,
  type DnsDeployment,
  dnsPatch,
  type DnsSettings,
} from "../../provider/plan/core-dns";
import type { KubeNode, Pod } from "../../provider/plan/objects";
import { OWNED_ANNOTATION } from "../../provider/stored/names";
import { clusterSettings } from "../support/settings";

const BASE = `corp.test:53 {
    forward . 192.0.2.9
}
.:53 {
    kubernetes cluster.local {
       pods insecure
    }
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
}
`;
const parsed = (coreDns: unknown) => clusterSettings("c", { version: "1.34.3", coreDns }).coreDns;

describe("coreDns", () => {
  it("puts upstreams in the root zone alone, and stub domains after it", () =>
    void expect(
      corefileOf({ upstreams: ["192.0.2.1", "[fd00::1]:53"], stubDomains: { "a.test": ["192.0.2.2"] } }, BASE),
    ).to.equal(
      `${BASE.replace("/etc/resolv.conf", "192.0.2.1 [fd00::1]:53")}a.test:53 {\n    errors\n    cache 30\n    forward . 192.0.2.2\n}\n`,
    ));

  it("needs no Corefile of its own for replicas", () =>
    void expect(corefileOf({ replicas: 3 }, BASE)).to.equal(undefined));

  it("reads a domain as people write it", () =>
    void expect(parsed({ stubDomains: { " .Corp.Test. ": [" 192.0.2.1"] } })).to.deep.equal({
      stubDomains: { "corp.test": ["192.0.2.1"] },
    }));

  const refused: [string, unknown, RegExp][] = [
    ["a name server's name", { upstreams: ["dns.example"] }, /is not a name server/],
    ["a loopback name server", { upstreams: ["127.0.0.53"] }, /that pods can reach/],
    ["text that would end the block", { stubDomains: { "a {": ["192.0.2.1"] } }, /not a DNS name/],
    ["the cluster's own domain", { stubDomains: { "cluster.local": ["192.0.2.1"] } }, /hide every Service/],
    ["a path for a Corefile", { corefile: "./Corefile" }, /not its path/],
    [
      "a Corefile beside upstreams",
      { corefile: "health\nready", upstreams: ["192.0.2.1"] },
      /replaces coreDns.upstreams/,
    ],
    ["true", true, /must be false, or an object/],
  ];
  for (const [name, given, message] of refused)
    it(`refuses ${name}`, () => void expect(() => parsed(given)).to.throw(message));

  describe("on the Deployment", () => {
    const live = (owned?: string) =>
      ({
        metadata: { annotations: owned ? { [OWNED_ANNOTATION]: owned } : {} },
        spec: {
          replicas: 5,
          template: { spec: { containers: [{}], volumes: [{ name: "config-volume", configMap: { name: "ours" } }] } },
        },
      }) as DnsDeployment;
    const after = (owned: string | undefined, wishes: DnsSettings) => {
      const patch = dnsPatch(live(owned), wishes) as DnsDeployment | undefined;
      return patch && [patch.spec.replicas, configMapOf(patch), patch.metadata.annotations![OWNED_ANNOTATION]];
    };

    it("changes nothing that no program has set", () => void expect(after(undefined, {})).to.equal(undefined));
    it("gives back what the program no longer sets", () =>
      void expect(after("replicas,configMap", {})).to.deep.equal([2, "coredns", null]));
    it("keeps what an adopted cluster had", () => {
      const kept = (adoptionDnsPatch(live("configMap"), {}) as DnsDeployment).metadata.annotations![OWNED_ANNOTATION];
      expect([after(kept, {}), after(kept, { replicas: 3 })]).to.deep.equal([
        undefined,
        [3, "ours", `replicas,${kept}`],
      ]);
    });

    it("mounts the files that were added beside the Corefile from where they are, and keeps them on the way back", () => {
      const items = [
        { key: "Corefile", path: "Corefile" },
        { key: "hosts", path: "own/hosts" },
      ];
      const given = live();
      given.spec.template.spec!.volumes = [
        { name: "config-volume", configMap: { name: "coredns", items, defaultMode: 420 } },
      ];
      const patched = (from: DnsDeployment, configMap?: string) =>
        dnsPatch(from, { configMap, files: ["hosts"] }) as DnsDeployment;
      const there = patched(given, "pulumi-kubeadm-coredns-1");
      expect(there.spec.template.spec!.volumes![0]!.projected!.sources).to.deep.equal([
        { configMap: { name: "coredns", items: [items[1]] } },
        { configMap: { name: "pulumi-kubeadm-coredns-1", items: [items[0]] } },
      ]);
      expect(patched(there).spec.template.spec!.volumes).to.deep.equal(given.spec.template.spec!.volumes);
      const withSpare = dnsPatch(there, {
        configMap: "pulumi-kubeadm-coredns-1",
        files: ["hosts", "spare"],
      }) as DnsDeployment;
      expect(withSpare.spec.template.spec!.volumes![0]!.projected!.sources![0]).to.deep.equal({
        configMap: { name: "coredns", items: [{ key: "spare", path: "spare" }], optional: true },
      });
    });
  });
});

describe("spreading DNS", () => {
  const ready = (isOn: boolean) => ({ conditions: [{ type: "Ready", status: isOn ? "True" : "False" }] });
  const pod = (name: string, nodeName: string, isOn = true) =>
    ({
      metadata: { name },
      spec: { nodeName, affinity: { podAntiAffinity: {} }, tolerations: [{ key: "master" }] },
      status: ready(isOn),
    }) as Pod;
  const node = (name: string, spec: object = {}, isOn = true) =>
    ({ metadata: { name }, spec, status: ready(isOn) }) as KubeNode;
  const tainted = (key: string) => ({ taints: [{ key, effect: "NoSchedule" }] });
  const crowded = [pod("p", "a"), pod("q", "a", false)];
  const cases: [string, Pod[], KubeNode, string?][] = [
    ["moves the pod that is not ready", crowded, node("b"), "q"],
    ["moves one to a node whose taint it tolerates", crowded, node("b", tainted("master")), "q"],
    ["never moves the only ready pod", [pod("p", "a", false), pod("q", "a", false)], node("b")],
    ["leaves pods that are apart", [pod("p", "a"), pod("q", "b")], node("b")],
    ["leaves them for a cordoned node", crowded, node("b", { unschedulable: true })],
    ["leaves them for a tainted node", crowded, node("b", tainted("gpu"))],
    ["leaves them for a node that is down", crowded, node("b", {}, false)],
  ];
  for (const [name, pods, other, moved] of cases)
    it(name, () => void expect(crowdedPod(pods, [node("a"), other])?.metadata.name).to.equal(moved));
});
