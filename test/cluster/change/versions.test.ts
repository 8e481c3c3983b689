import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import * as render from "../../../provider/config/render/kubeadm";
import { toYaml } from "../../../provider/config/render/yaml";
import { clusterForControlPlane } from "../../../provider/config/resource-inputs";
import { h1, h2 } from "../../lab/host";
import { runBesideServices, SERVICES_DIR } from "../../lab/services";
import { on } from "../../support/kube";
import { restartedBy, scenario } from "../../support/scenario";
import { clusterSettings } from "../../support/settings";

const versions = ["1.31.4", "1.32.3", "1.33.4", "1.34.3"];

scenario("every release that the lab has", { hosts: 2, versions: [...versions, "1.34.0"] }, (lab) => {
  const kubeletVersions = () => lab.kube.do("get nodes -o jsonpath={..kubeletVersion}");
  const acceptRisks = ["containerd", "pod/default/web"];
  const hooks = Object.fromEntries(
    ["beforeDrain", "afterDrain", "beforeUncordon"].map((stage) => [
      stage,
      { log: { run: "echo $HOOK $(kubelet --version) >>/root/hooks" } },
    ]),
  );

  it("accepts the files that are rendered for it", async () => {
    const node = { nodeName: "a", nodeIp: "192.0.2.1", taints: [], kubelet: {} };
    const credentials = {
      endpoint: "a:1",
      token: "abcdef.0123456789abcdef",
      caHash: `sha256:${"0".repeat(64)}`,
      certificateKey: "0".repeat(64),
    };
    const apiServer = {
      extraArgs: ["--a=on", "--a=0755"],
      extraVolumes: [{ name: "a", hostPath: "/a", mountPath: "/a", readOnly: true, pathType: "File" }],
    };
    for (const version of versions) {
      const view = clusterForControlPlane(
        "c",
        clusterSettings("c", {
          version,
          apiServer,
          certSANs: ["*.example.com"],
          etcd: { resourceServers: [{ resource: "events", endpoints: ["a"] }] },
        }),
      );
      const files = [
        [
          render.initConfiguration(node, credentials.token),
          render.clusterConfiguration(view),
          render.kubeProxyConfiguration({ mode: "nftables" }),
          render.kubeletConfiguration({ maxPods: 5 }),
        ],
        [render.joinConfiguration(node, credentials)],
      ];
      for (const documents of files) {
        writeFileSync(join(SERVICES_DIR, "kubeadm.yaml"), toYaml(...documents));
        expect(
          await runBesideServices(
            `/mirror/release/v${version}/bin/linux/amd64/kubeadm config validate --config /srv/kubeadm.yaml`,
          ),
        ).to.include("ok");
      }
    }
  });

  it("builds 1.31, with the readiness probes that its kubeadm lacks", async () => {
    await lab.up({
      cluster: { version: "1.31.4" },
      containerd: 1,
      controlPlanes: { cp: h1 },
      workers: { w: { host: h2, hooks } },
    });
    await lab.kube.serve("web", on(h2));
    expect(await h1.run("grep -l readinessProbe /etc/kubernetes/manifests/* | wc -l")).to.equal("4");
    await lab.expectSettled("--refresh");
  });

  it("upgrades to 1.32, with hooks around the worker's", async () => {
    await lab.up({ cluster: { version: "1.32.3", acceptRisks } });
    expect(await kubeletVersions()).to.equal("v1.32.3 v1.32.3");
    expect((await h2.run("cat /root/hooks")).split("\n")).to.deep.equal([
      "beforeDrain Kubernetes v1.31.4",
      "afterDrain Kubernetes v1.31.4",
      "beforeUncordon Kubernetes v1.32.3",
    ]);
    await lab.expectSettled("--refresh");
  });

  it("upgrades to 1.33, holding the worker back undisturbed", async () => {
    const restarted = await restartedBy([h2], () =>
      lab.up({ cluster: { version: "1.33.4", acceptRisks }, workers: { w: { host: h2, version: "1.32.3" } } }),
    );
    expect(restarted.h2 ?? []).not.to.include("kubelet");
    expect(await kubeletVersions()).to.equal("v1.33.4 v1.32.3");
    await lab.expectSettled("--refresh");
  });

  it("upgrades to 1.34, and lets the worker catch up", async () => {
    await lab.up({ cluster: { version: "1.34.3", acceptRisks }, workers: { w: h2 } });
    expect(await kubeletVersions()).to.equal("v1.34.3 v1.34.3");
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("goes back to an earlier patch release, and forward again", async () => {
    for (const version of ["1.34.0", "1.34.3"]) {
      await lab.up({ cluster: { version, acceptRisks } });
      expect(await kubeletVersions()).to.equal(`v${version} v${version}`);
      expect(await lab.kube.do("get --raw /version")).to.include(`"v${version}"`);
      expect(await lab.kube.do("get daemonset kube-proxy -n kube-system -o jsonpath={..image}")).to.include(version);
      await lab.expectSettled("--refresh");
    }
  });

  it("reports and fixes a kubelet that someone switched back", async () => {
    await h2.run("ln -sf /opt/pulumi-kubeadm/v1.32.3/bin/kubelet /usr/local/bin/kubelet; systemctl restart kubelet");
    expect((await lab.stack.preview("--refresh")).flatMap(({ plan }) => plan)).to.include("fix: the kubelet is 1.32.3");
    await lab.up({}, "--refresh");
    expect(await kubeletVersions()).to.equal("v1.34.3 v1.34.3");
  });
});
