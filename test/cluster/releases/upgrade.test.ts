// From the last release that is out of support to the newest, which takes etcd over two minor versions.
import { expect } from "chai";
import { imageTagsOf } from "../../../provider/config/image-tags";
import { pushEtcdImage } from "../../lab/build/images";
import { h1, h2, h3, h4, h5, type LabHost } from "../../lab/host";
import { labSettings } from "../../lab/lab";
import {
  CURRENT_KUBERNETES,
  KUBERNETES,
  LAST_ETCD_35_TAG,
  PREBUILT_KUBERNETES,
  PREVIOUS_KUBERNETES,
} from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { expectMarker, writeMarker } from "../../support/marker";
import { etcdMembers, type Scenario, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";
import { underLoad } from "../../support/under-load";

const OLD = PREBUILT_KUBERNETES.at(-1)!;
const versions = [OLD, ...CURRENT_KUBERNETES];
const HOUR = 3_600_000;
const backup = { directory: "/var/backups/kubernetes", schedule: "yearly" };
const { install } = labSettings();

/** 1.35 refuses the gate, and the edit that upgrades also removes it. */
const old = {
  version: OLD,
  install,
  backup,
  etcd: { imageTag: LAST_ETCD_35_TAG },
  featureGates: { LoadBalancerIPMode: true },
};
const upgraded = { cluster: { version: KUBERNETES, upgradeVia: CURRENT_KUBERNETES.slice(0, -1), backup } };

const etcdVersionOn = (host: LabHost) =>
  host.run(`curl -fsS 127.0.0.1:2381/metrics | sed -nE 's/^etcd_server_version.*"(.*)".*/\\1/p'`);
const etcdOf = (version: string) => imageTagsOf(version).etcd.split("-")[0]!;

async function build(lab: Scenario) {
  await pushEtcdImage(LAST_ETCD_35_TAG);
  await lab.up({ cluster: old, controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4, w2: h5 } });
  expect(await etcdVersionOn(h1)).to.match(/^3\.5\./);
  await writeMarker(lab.kube);
  await lab.kube.serve("web", { replicas: 2 });
  await lab.kube.budget("web", 1);
}

async function expectUpgraded(lab: Scenario) {
  expect((await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}")).split(" ")).to.deep.equal(
    Array(5).fill(`v${KUBERNETES}`),
  );
  for (const host of [h1, h2, h3]) expect(await etcdVersionOn(host)).to.equal(etcdOf(KUBERNETES));
  expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2", "h3"]);
  await lab.kube.do("rollout status daemonset/kube-proxy -n kube-system --timeout=120s");
  expect(await lab.kube.do("get daemonset kube-proxy -n kube-system -o jsonpath={..image}")).to.include(KUBERNETES);
  expect(await lab.kube.do("get deployment coredns -n kube-system -o jsonpath={..image}")).to.include(
    imageTagsOf(KUBERNETES).coredns,
  );
  await expectMarker(lab.kube);
  await lab.expectSettled("--refresh");
}

scenario(`3 + 2 from ${OLD} to ${KUBERNETES}, in one run`, { hosts: 5, versions }, (lab) => {
  it("fails no Service request", async () => {
    await build(lab);
    await underLoad(lab, () => lab.up(upgraded));
    await expectUpgraded(lab);
  }).timeout(HOUR);
});

scenario(`3 + 2 from ${OLD} to ${KUBERNETES}, killed during each change of etcd`, { hosts: 5, versions }, (lab) => {
  /** Kills the run once `host` has the manifest of that release's etcd, and the later control planes do not. */
  async function killAt(host: LabHost, version: string) {
    const run = lab.edit(upgraded).start(...UP);
    await run.printed(new RegExp(`kubeadm upgrade apply, to ${version}`));
    const manifest = `grep -qF 'etcd:${etcdOf(version)}-' /etc/kubernetes/manifests/etcd.yaml`;
    await eventually(`the new etcd on ${host.name}`, () => host.succeeds(manifest), 900);
    await run.kill();
    await lab.stack.cancel();
  }

  it("fails no Service request", async () => {
    await build(lab);
    await underLoad(lab, async () => {
      for (const [index, host] of [h1, h2, h1].entries()) await killAt(host, CURRENT_KUBERNETES[index]!);
      await lab.up(upgraded);
    });
    await expectUpgraded(lab);
  }).timeout(HOUR);

  it("restores the backup from before the last step", async () => {
    const hostPath = await h1.run(`for archive in ${backup.directory}/*.tar.gz; do
      ! tar -xzOf $archive manifest.json | grep -qF '"${PREVIOUS_KUBERNETES}"' || echo $archive; done | tail -n 1`);
    await lab.kube.do("delete secret marker");
    await lab.up(lab.withCluster({ restore: { id: "before", from: { hostPath } } }));
    await expectUpgraded(lab);
    expect(await lab.kube.fetch("web", h4)).to.equal("hello");
  });
});
