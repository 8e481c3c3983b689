import { expect } from "chai";
import { h1, h2, h3, type LabHost } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { REGISTRY, SERVICES_ADDRESS } from "../../lab/settings";
import { prepareHost } from "../../support/by-hand";
import { on } from "../../support/kube";
import { scenario } from "../../support/scenario";

/** Afterwards it can reach no mirror or registry. */
async function prepare(host: LabHost) {
  await prepareHost(host, KUBERNETES, true, "haproxy");
  await host.run(`ip route add unreachable ${SERVICES_ADDRESS}`);
}

scenario("machines that come with their software", { hosts: 3 }, (lab) => {
  const cluster = { install: { source: "preinstalled", registries: null, containerdConfig: null } };

  it("are refused, with every problem at once and nothing changed, if they do not", async () => {
    await h3.run("systemd-run -q --unit squatter /usr/sbin/sshd -D -p 10250; mkdir -p /var/lib/etcd/member");
    const output = await lab.failedUp({ cluster, controlPlanes: { cp: h3 } });
    for (const problem of [
      "It lacks curl",
      "containerd, kubeadm, kubelet",
      "Port 10250 is in use",
      "/var/lib/etcd holds etcd data",
    ])
      expect(output).to.include(problem);
    expect(await h3.succeeds("test -e /var/lib/pulumi-kubeadm")).to.equal(false);
  });

  it("become a cluster with no mirror or registry, and keep their containerd and kubelet unit", async () => {
    await Promise.all([h1, h2].map(prepare));
    const theirs = () =>
      h2.run("cat /etc/containerd/config.toml /etc/systemd/system/kubelet.service; pgrep -x containerd");
    const before = await theirs();
    await lab.up({ cluster, controlPlanes: { cp: h1 }, workers: { w: h2 } });
    await lab.kube.serve("web", on(h2));
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
    expect(await theirs()).to.equal(before);
    expect(await h2.run("pgrep -ax kubelet")).to.match(/\/usr\/bin\/kubelet .* --v=1$/);
    await lab.expectSettled("--refresh");
  });

  it("take images from another repository, and no download that fails its checksum", async () => {
    await lab.stack.destroy();
    await h3.run(
      `systemctl stop squatter; rm -r /var/lib/etcd; mkdir /root/bad; echo evil >/root/bad/runc; echo ${"0".repeat(64)} >/root/bad/runc.sha256`,
    );
    const install = {
      imageRepository: "mirror.lab.test",
      registries: { "registry.k8s.io": null, "mirror.lab.test": { mirrors: [`http://${REGISTRY}`] } },
    };
    const spec = { controlPlanes: { cp: h3 }, workers: {} };
    expect(
      await lab.failedUp({
        ...spec,
        cluster: { install: { ...install, source: { runcUrl: "file:///root/bad/runc" } } },
      }),
    ).to.include("runc does not match its checksum");
    expect(await h3.succeeds("command -v runc")).to.equal(false);
    await lab.up({ ...spec, cluster: { install } });
    expect(
      (await lab.kube.do("get pods -A -o jsonpath={.items[*].spec.containers[*].image}"))
        .split(" ")
        .filter((image) => !image.startsWith("mirror.lab.test/")),
    ).to.deep.equal([]);
  });
});
