import { expect } from "chai";
import { pushEtcdImage } from "../../lab/build/images";
import { copyImage } from "../../lab/build/registry";
import { imageTagsOf } from "../../../provider/config/image-tags";
import { h1, h2, h3, type LabHost } from "../../lab/host";
import { CURRENT_KUBERNETES, LAST_ETCD_35_TAG, PREBUILT_KUBERNETES } from "../../lab/releases";
import { buildCluster, connectPods, prepareHosts } from "../../support/by-hand";
import { answerTo, on } from "../../support/kube";
import { etcdMembers, scenario } from "../../support/scenario";

const [OLD, NEW] = [PREBUILT_KUBERNETES.at(-1)!, CURRENT_KUBERNETES[0]!];
const OWN = "registry.k8s.io/own";
const BINDING = "-n kube-public rolebinding kubeadm:bootstrap-signer-clusterinfo";

const addonImagesOn = async (host: LabHost) =>
  (await host.run("ctr -n k8s.io images ls -q")).match(/^.*(etcd|coredns):.*/gm)?.filter((name) => !name.includes("@"));

scenario("an adopted cluster with choices that no argument has", { hosts: 3, versions: [OLD, NEW] }, (lab) => {
  const layout = { version: OLD, controlPlanes: [h1], workers: [] };
  const cluster = { version: OLD, endpoint: `${h1.address}:6443`, etcd: { imageTag: LAST_ETCD_35_TAG } };

  it("has gates of kubeadm's and the scheduler's, repositories of its own, and no anonymous discovery", async () => {
    await pushEtcdImage(LAST_ETCD_35_TAG);
    await copyImage("etcd", LAST_ETCD_35_TAG, "own/etcd", LAST_ETCD_35_TAG);
    await copyImage("coredns", imageTagsOf(OLD).coredns, "own/coredns", "v1.12.0");
    await prepareHosts(layout);
    await buildCluster(
      layout,
      `featureGates: {WaitForAllControlPlaneComponents: true}
scheduler: {extraArgs: [{name: feature-gates, value: LoadBalancerIPMode=true}]}
etcd: {local: {imageRepository: ${OWN}, imageTag: ${LAST_ETCD_35_TAG}}}
dns: {imageRepository: ${OWN}, imageTag: v1.12.0}`,
    );
    await h1.run(`kubectl --kubeconfig /etc/kubernetes/admin.conf delete ${BINDING}`);
    await lab.up({ cluster: { ...cluster, adopt: true }, containerd: 1, controlPlanes: { a: h1 }, cni: false });
  });

  it("takes a control plane and a worker, which pull only from its repositories", async () => {
    await lab.up({ cluster, controlPlanes: { a: h1, b: h2 }, workers: { w: h3 } });
    await connectPods([h1, h2, h3]);
    expect(await etcdMembers(h2)).to.deep.equal(["h1", "h2"]);
    expect(await addonImagesOn(h2)).to.have.members([`${OWN}/coredns:v1.12.0`, `${OWN}/etcd:${LAST_ETCD_35_TAG}`]);
    expect(await addonImagesOn(h3)).to.have.members([`${OWN}/coredns:v1.12.0`]);
  });

  it("is upgraded to a release that lacks the gates, and stays closed to anonymous discovery", async () => {
    await lab.up(lab.withCluster({ version: NEW, scheduler: { extraArgs: { "feature-gates": null } } }));
    expect(await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}")).to.equal(Array(3).fill(`v${NEW}`).join(" "));
    expect(await answerTo(lab.kube, `get ${BINDING}`)).to.include("NotFound");
    expect(await addonImagesOn(h3)).to.have.members([`${OWN}/coredns:v1.12.0`]);
    await lab.kube.serve("web", on(h3));
    expect(await lab.kube.fetch("web", h2)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });
});
