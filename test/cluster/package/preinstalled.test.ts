import { expect } from "chai";
import { h1, h2, h3, type LabHost } from "../../lab/host";
import { ETCD_TAG, KUBERNETES, MIRROR_URL, REGISTRY } from "../../lab/settings";
import { on } from "../../support/kube";
import { scenario } from "../../support/scenario";

/** As an image builder would: containerd 1.7, binaries, a unit and images. Afterwards it can reach no mirror or registry. */
const prepare = (host: LabHost) =>
  host.run(`
    apt-get update -q; apt-get install -qy --no-install-recommends curl iptables conntrack haproxy
    get() { curl -fsS ${MIRROR_URL}/$1; }
    for name in kubeadm kubelet kubectl; do get release/v${KUBERNETES}/bin/linux/amd64/$name >/usr/bin/$name; done; get runc.amd64 >/usr/bin/runc
    chmod +x /usr/bin/{kube*,runc}; mkdir -p /opt/cni/bin /etc/containerd
    get containerd-1-linux-amd64.tar.gz | tar -xz -C /usr; get cni-plugins-linux-amd64.tgz | tar -xz -C /opt/cni/bin
    images=$(kubeadm config images list --kubernetes-version ${KUBERNETES} | sed 's/etcd:.*/etcd:${ETCD_TAG}/')
    cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$(grep pause <<<"$images")"
  restrict_oom_score_adj = true
  cni.bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options.SystemdCgroup = true
END
    unit() { printf '[Service]\\n%b\\nRestart=always\\nRestartSec=2\\n[Install]\\nWantedBy=multi-user.target\\n' "$2" >/etc/systemd/system/$1.service; }
    unit containerd 'Type=notify\\nDelegate=yes\\nKillMode=process\\nExecStart=/usr/bin/containerd'
    unit kubelet 'EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\\nExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS --v=1'
    systemctl enable --now containerd; systemctl enable kubelet
    for image in $images registry.k8s.io/busybox:1; do
      ctr -n k8s.io images pull --plain-http ${REGISTRY}/\${image#*/}; ctr -n k8s.io images tag ${REGISTRY}/\${image#*/} $image
    done
    ip route add unreachable ${new URL(MIRROR_URL).hostname}`);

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
