import { expect } from "chai";
import { h1, h2, h3, type LabHost } from "../../lab/host";
import { ipv6Of, NETWORK } from "../../lab/settings";
import { on } from "../../support/kube";
import { configMap, daemonSet, namespace, STAND_INS, yamlOf } from "../../support/manifests";
import { code } from "../../support/program";
import { etcdMembers, leftovers, type Scenario, scenario } from "../../support/scenario";

const DUAL_STACK = { networking: { podSubnet: ["10.244.0.0/16", "fd00:10:244::/56"] } };

const custom = (type = "bridge") => ({
  plugin: "custom",
  fileName: "20-own.conflist",
  routes: true,
  masquerade: true,
  config: code(`({ name, podCidrs }) => ({
    cniVersion: "1.0.0",
    name: "of-" + name,
    plugins: [{ type: "${type}", bridge: "own0", isDefaultGateway: true, ipam: { type: "host-local", ranges: podCidrs.map((subnet) => [{ subnet }]) } }],
  })`),
});

/** Starts a server on h2, has `from` call each of its addresses, and returns those. */
async function reachAcrossNodes({ kube }: Scenario, name: string, from: LabHost) {
  await kube.serve(name, on(h2));
  const addresses = (await kube.do(`get pods -l app=${name} -o jsonpath={.items[0].status.podIPs[*].ip}`)).split(" ");
  for (const address of addresses) expect(await kube.fetchPod(address, from), address).to.equal("hello");
  return addresses;
}

async function expectCleanAfterDestroy(lab: Scenario) {
  await lab.stack.destroy("--refresh");
  for (const host of [h1, h2, h3]) expect(await leftovers(host), host.name).to.equal("");
}

scenario("pod networks", { hosts: 3 }, (lab) => {
  it("carry both families of a dual-stack cluster, in a tunnel and directly", async () => {
    await lab.up({ cluster: DUAL_STACK, controlPlanes: { cp: h1 }, workers: { w: h2 } });
    expect((await reachAcrossNodes(lab, "web", h1)).join()).to.match(/^10\.244\..*,fd00:10:244:/);
    await lab.kube.do('patch service web -p {"spec":{"ipFamilyPolicy":"RequireDualStack"}}');
    expect(
      await lab.kube.fetchPod(await lab.kube.do("get service web -o jsonpath={.spec.clusterIPs[1]}"), h1),
    ).to.equal("hello");
    await lab.expectSettled("--refresh");
    await lab.up({ cni: { mode: "direct" } });
    await reachAcrossNodes(lab, "web", h1);
  });

  it("cannot be swapped in place", async () => {
    expect(await lab.refused({ cni: custom() })).to.match(
      /plugin cannot change from "bridge" to "custom".*Remove the CniConfig/,
    );
  });

  it("take the user's own CNI file and binary, and follow a new node", async () => {
    await lab.up({ cni: false }, "--refresh");
    const [sha256] = (await h1.run("sha256sum /opt/cni/bin/bridge")).split(" ");
    const withBinary = (hash: string | undefined) => ({
      ...custom("own-bridge"),
      binaries: { "own-bridge": { url: "file:///opt/cni/bin/bridge", sha256: hash } },
    });
    expect(await lab.failedUp({ cni: withBinary("0".repeat(64)) })).to.include("does not match its sha256");
    await lab.kube.do("delete pods -n kube-system -l k8s-app=kube-dns --force");
    await lab.up({ cni: withBinary(sha256) });
    await lab.up({ workers: { w: h2, x: h3 } });
    expect(await h3.run("cat /etc/cni/net.d/*")).to.include('"of-h3"');
    expect(await reachAcrossNodes(lab, "own", h3)).to.have.length(2);
    expect(await lab.kube.fetch("own", h3)).to.equal("hello");
    await lab.expectSettled("--refresh");
    await expectCleanAfterDestroy(lab);
  });

  it("work over IPv6 alone, with ranges that the nodes bring", async () => {
    const own = (host: LabHost, range: string) => ({ host, podCidrs: [range] });
    await lab.up({
      cluster: { networking: { podSubnet: "fd00:10:244::/56" } },
      controlPlanes: { cp: own(h1, "fd00:10:244:7::/80"), other: own(h3, "fd00:10:244:8::/80") },
      workers: { w: own(h2, "fd00:99::/112") },
      cni: {},
    });
    expect((await reachAcrossNodes(lab, "web", h1)).join()).to.match(/^fd00:99::\w+$/);
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
    expect(await lab.kube.do("get node h2 -o jsonpath={.status.addresses[0].address}")).to.equal(ipv6Of(h2.address));
    // With the network gone first, containerd cannot take this pod's link down.
    await lab.kube.serve("stranded", { ...on(h3), tolerations: [{ key: "node-role.kubernetes.io/control-plane" }] });
    await lab.up({ controlPlanes: { cp: lab.spec.controlPlanes.cp! }, cni: false });
    expect(await leftovers(h3)).to.equal("");
    expect(await etcdMembers(h1, "::1")).to.deep.equal(["h1"]);
    await lab.kube.do("delete pods -n kube-system -l k8s-app=kube-dns --force");
    await lab.up({ cni: custom() });
    await reachAcrossNodes(lab, "own", h1);
    await lab.expectSettled("--refresh");
    expect(await lab.refused({ workers: { w: own(h2, "fd00:98::/112") } })).to.include("podCidrs cannot change");
    await expectCleanAfterDestroy(lab);
  });

  it("leave the nodes to the user when there is none", async () => {
    const own = (host: LabHost) => ({ host, podCidrs: [`10.32.${host.address.split(".").at(-1)}.0/24`] });
    await lab.up({
      cluster: { networking: { podSubnet: "10.32.0.0/16" } },
      controlPlanes: { cp: own(h1) },
      workers: { w: own(h2) },
      cni: false,
    });
    expect(await lab.kube.readiness()).to.deep.equal({ h1: false, h2: false });
  });

  for (const [plugin, object, expected] of [
    ["flannel", "configmap kube-flannel-cfg -n kube-flannel", /Network.{1,6}10\.32\.0\.0\/16/],
    ["calico", "daemonset calico-node -n kube-system", /CALICO_IPV4POOL_CIDR\s+value: 10\.32\.0\.0\/16/],
  ] as const) {
    it(`fetch and apply a manifest like ${plugin}'s, and say why its pods do not start`, async () => {
      await h1.run(`echo ${Buffer.from(STAND_INS[plugin]).toString("base64")} | base64 -d >/root/upstream.yaml`);
      expect(await lab.failedUp({ cni: { plugin, manifestUrl: "file:///root/upstream.yaml" } })).to.match(
        /did not roll out: .*(ImagePullBackOff|ErrImagePull)/,
      );
      expect(await lab.kube.do(`get ${object} -o yaml`)).to.match(expected);
      await lab.up();
      expect(await lab.kube.do(`get ${object} --ignore-not-found`)).to.equal("");
    });
  }

  const script = `own=\${IP##*.}
    for node in 11 12; do [ $node = $own ] || ip route replace 10.32.$node.0/24 via ${NETWORK}.$node; done
    echo '{ "cniVersion": "1.0.0", "name": "mine", "type": "bridge", "isDefaultGateway": true, "ipam": { "type": "host-local", "subnet": "10.32.'$own'.0/24" } }' >/cni/10-mine.conf`;
  const installer = daemonSet(
    "mine",
    "installer",
    { env: [{ name: "IP", valueFrom: { fieldRef: { fieldPath: "status.hostIP" } } }] },
    script,
  );
  const manifests = (...more: object[]) => ({
    cni: { plugin: "manifest", manifests: [yamlOf(installer, namespace("mine")), yamlOf(...more)] },
  });

  it("come from a DaemonSet of the user's own, with custom resources", async () => {
    const definition = {
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: "pools.example.com" },
      spec: {
        group: "example.com",
        scope: "Cluster",
        names: { plural: "pools", kind: "Pool" },
        versions: [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema: { type: "object" } } }],
      },
    };
    const secret = {
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name: "key", namespace: "mine" },
      stringData: { key: "tell-nobody" },
    };
    await lab.up({
      ...manifests(
        { apiVersion: "example.com/v1", kind: "Pool", metadata: { name: "a" } },
        definition,
        secret,
        namespace("default"),
        configMap("mine", "settings", { a: "1" }),
      ),
      after: 'new ClusterReady("ready", { cluster });',
    });
    await reachAcrossNodes(lab, "web", h1);
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
    expect(await lab.stack.exported()).not.to.include("tell-nobody");
    await lab.expectSettled("--refresh");
  });

  it("fix drift in those objects, and delete only their own that left the manifest", async () => {
    await lab.kube.do('patch configmap settings -n mine -p {"data":{"a":"edited"}}');
    expect((await lab.stack.preview("--refresh")).flatMap(({ plan }) => plan)).to.include(
      "fix: ConfigMap settings differs",
    );
    await lab.up(manifests(configMap("mine", "settings", { a: "1" })), "--refresh");
    expect(await lab.kube.do("get configmap settings -n mine -o jsonpath={.data.a}")).to.equal("1");
    expect(await lab.kube.do("get secrets -n mine -o name")).to.equal("");
    expect(await lab.kube.do("get namespace default -o jsonpath={.status.phase}")).to.equal("Active");
  });
});
