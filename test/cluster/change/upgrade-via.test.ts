import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { networkPrograms } from "../../lab/build/mirror";
import { h1, h2 } from "../../lab/host";
import { SERVICES_DIR, startService } from "../../lab/services";
import { REGISTRY, SERVICES_ADDRESS } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { scenario } from "../../support/scenario";

const versions = ["1.31.4", "1.32.3", "1.33.4", "1.34.3"];

/** A name server beside the lab's services, which knows the mirror under two names. */
async function startNameServer() {
  copyFileSync(join(await networkPrograms(), "bin/coredns"), join(SERVICES_DIR, "coredns"));
  writeFileSync(
    join(SERVICES_DIR, "Corefile"),
    `.:5353 {\n hosts {\n ${SERVICES_ADDRESS} mirror.corp.test mirror.public.test\n }\n}\n`,
  );
  await startService("/srv/coredns -conf /srv/Corefile");
  return `${SERVICES_ADDRESS}:5353`;
}

scenario("1.31 to 1.34 in one run, with CoreDNS's settings", { hosts: 2, versions }, (lab) => {
  const resolves = async (name: string) =>
    expect(await lab.kube.fetchUrl(`http://${name}/apt/Release`, h2)).to.include("SHA256");
  const dns = (path: string) => lab.kube.do(`get deploy coredns -n kube-system -o jsonpath={.spec.${path}}`);
  const hooks = { beforeDrain: { log: { run: "kubelet --version >>/root/drains" } } };
  let server: string;
  let coreDns: object;

  it("resolves a stub domain from a pod", async () => {
    server = await startNameServer();
    coreDns = { replicas: 3, resources: { limits: { memory: "0.25Gi" } }, stubDomains: { "Corp.test.": [server] } };
    await lab.up({
      cluster: { version: "1.31.4", coreDns },
      containerd: 1,
      controlPlanes: { cp: h1 },
      workers: { w: { host: h2, hooks } },
    });
    await writeMarker(lab.kube);
    await resolves("mirror.corp.test");
    await lab.expectSettled("--refresh");
  });

  it("refuses a skip, and prints the line to add", async () => {
    expect(await lab.refused(lab.withCluster({ version: "1.34.3", upgradeVia: ["1.32.3"] }))).to.match(
      /upgradeVia: \["1.32.3", "1.33.\d+"\],/,
    );
  });

  it("goes through each release, resumes after a kill, and drains the worker once", async () => {
    const edit = lab.withCluster({ version: "1.34.3", upgradeVia: ["1.32.3", "1.33.4"] });
    await lab.killUp(edit, /kubeadm upgrade apply, to 1.33.4/);
    await lab.up(edit);
    expect(await lab.kube.do("get nodes -o jsonpath={..kubeletVersion}")).to.equal("v1.34.3 v1.34.3");
    expect(await h2.run("cat /root/drains")).to.equal("Kubernetes v1.31.4");
    await expectMarker(lab.kube);
    await lab.expectSettled("--refresh");
  });

  it("has kept CoreDNS's settings", async () => {
    await resolves("mirror.corp.test");
    expect([await dns("replicas"), await dns("template.spec.containers[0].resources.limits.memory")]).to.deep.equal([
      "3",
      "256Mi",
    ]);
    expect(await dns("template.spec.containers[0].image")).to.include("v1.12");
  });

  it("rolls back a Corefile that does not start, and DNS stays up", async () => {
    const output = await lab.failedUp(
      lab.withCluster({ coreDns: { corefile: ".:53 {\r\n health\r\n ready\r\n misspelt\r\n}" } }),
    );
    expect(output).to.match(/CoreDNS does not start[^]*misspelt[^]*What it had before is back/);
    await resolves("mirror.corp.test");
    await lab.expectSettled("--refresh");
  });

  it("takes upstreams, and gives back what the program no longer sets", async () => {
    await lab.up(lab.withCluster({ coreDns: { upstreams: [server] } }));
    await resolves("mirror.public.test");
    expect([await dns("replicas"), await dns("template.spec.containers[0].resources.limits.memory")]).to.deep.equal([
      "2",
      "170Mi",
    ]);
  });

  it("removes CoreDNS, and installs it again", async () => {
    await lab.up(lab.withCluster({ coreDns: false }));
    expect(await lab.kube.do("get deploy,services -n kube-system -o name")).to.equal("");
    await lab.up(lab.withCluster({ coreDns: undefined }));
    await lab.kube.serve("web", on(h2));
    expect(await lab.kube.fetch("web", h2)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("takes another image repository, feature gates and a component's environment", async () => {
    const env = { GREETING: "it's $(HOME) $$" };
    const install = { imageRepository: REGISTRY, registries: { [REGISTRY]: { mirrors: [`http://${REGISTRY}`] } } };
    await lab.up(lab.withCluster({ install, featureGates: { ImageVolume: true }, apiServer: { env } }));
    await eventually("every image to be from there", async () =>
      (await lab.kube.do("get pods -n kube-system -o jsonpath={..containers[*].image}"))
        .split(" ")
        .every((image) => image.startsWith(REGISTRY)),
    );
    expect(await lab.kube.do("get --raw /metrics")).to.match(/feature_enabled\{name="ImageVolume".*\} 1/);
    expect(await lab.kube.do("get --raw /api/v1/nodes/h2/proxy/configz")).to.include('"ImageVolume":true');
    expect(await h1.run("grep -az ^GREETING= /proc/$(pgrep -x kube-apiserver)/environ | tr -d '\\0'")).to.equal(
      `GREETING=${env.GREETING}`,
    );
    await lab.expectSettled("--refresh");
    await lab.up(lab.withCluster({ apiServer: undefined }));
    expect(await h1.succeeds("grep -aqz ^GREETING= /proc/$(pgrep -x kube-apiserver)/environ")).to.equal(false);
  });
});
