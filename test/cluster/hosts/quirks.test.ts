import { expect } from "chai";
import { buildDebian12 } from "../../lab/build/roots";
import { h1, h2, h3, type LabHost } from "../../lab/host";
import { DEBIAN_12_ROOT, GATEWAY, NETWORK } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { Kube, on } from "../../support/kube";
import { yamlOf } from "../../support/manifests";
import { commandLine, restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";

const CRI = 'plugins."io.containerd.grpc.v1.cri"';
const AUTHENTICATION = "/etc/kubernetes/authentication.yaml";
const ANONYMOUS = ["/livez", "/readyz"];
/** Takes each lock as apt does, until /root/unlock exists. */
const HOLD_APT = `for (qw(dpkg/lock-frontend apt/lists/lock)) { open(my $file, ">", "/var/lib/$_"); fcntl($file, 6, my $lock = pack("sx30", 1)) or die; push @held, $file }
  sleep 1 until -e "/root/unlock"`;

async function atBoot(host: LabHost, name: string, order: string, script: string) {
  await host.write(`/root/${name}.sh`, script);
  const service = `[Service]\nType=oneshot\nExecStart=/bin/sh /root/${name}.sh`;
  await host.write(
    `/etc/systemd/system/${name}.service`,
    `[Unit]\n${order}\n${service}\n[Install]\nWantedBy=multi-user.target`,
  );
  await host.run(`systemctl enable ${name}`);
}

// h1 is Debian 13, with its default route on another link. h2 is Debian 12, with a past.
scenario("machines as they are", { hosts: 1 }, (lab) => {
  const authentication = yamlOf({
    apiVersion: "apiserver.config.k8s.io/v1beta1",
    kind: "AuthenticationConfiguration",
    anonymous: { enabled: true, conditions: ANONYMOUS.map((path) => ({ path })) },
  });
  const cluster = {
    apiServer: { extraArgs: { "authentication-config": AUTHENTICATION } },
    controlPlane: { files: { [AUTHENTICATION]: { content: authentication, mountInto: ["apiServer"] } } },
  };
  const worker = (more = {}) => ({
    workers: { w: { host: h2, hostAliases: { "db.internal": "192.0.2.7" }, ...more } },
  });
  const firewall = (...rules: string[]) =>
    h2.run(rules.map((rule) => `nft insert rule inet guard input ${rule}`).join("\n"));

  before(async () => {
    await buildDebian12();
    await Promise.all([h2.create(DEBIAN_12_ROOT), h3.create()]);
    await Promise.all([h2.booted(), h3.booted()]);
    await h1.run(`ip link add public up type veth peer name far; ip link set far up
      ip addr add 198.51.100.2/24 dev public; ip route replace default via 198.51.100.1`);
    await h2.run(`apt-get update -q; apt-get install -qy --no-install-recommends containerd systemd-resolved faketime fish nftables
      usermod -s /usr/bin/fish ops; echo 'umask 077' >>/etc/profile; mount -t tmpfs -o noexec tmpfs /tmp; mount -o remount,noexec /run
      echo DNS=${GATEWAY} >>/etc/systemd/resolved.conf; systemctl enable systemd-resolved; systemctl restart systemd-resolved
      ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
      printf 'disabled_plugins = ["cri"]\\nroot = "/var/lib/theirs"\\n' >/etc/containerd/config.toml; systemctl restart containerd
      mkdir -p /var/lib/cni/networks/{cbr0,pulumi-kubeadm}; echo old | tee /var/lib/cni/networks/{cbr0,pulumi-kubeadm}/10.244.1.2`);
  });

  it("are refused with every leftover and obstacle at once", async () => {
    await h3.write("/etc/cni/net.d/87-podman-bridge.conflist", "{}");
    await h3.run(`ip link add cni0 up type bridge; ip addr add 10.244.5.1/24 dev cni0; echo nameserver 127.0.0.1 >/etc/resolv.conf
      mount -t tmpfs -o size=1m,noexec tmpfs /opt; systemd-run -q /usr/sbin/sshd -D -p 6443`);
    const output = await lab.failedUp({ controlPlanes: { cp: h3 } });
    const problems = ["87-podman-bridge.conflist", "ip link del cni0", "name server 127.0.0.1", "/opt has 1 MiB free"];
    for (const problem of [...problems, "/opt is mounted noexec", "Port 6443 is in use"])
      expect(output).to.include(problem);
    expect(await h3.succeeds("test -e /var/lib/pulumi-kubeadm")).to.equal(false);
  });

  it("are refused with Docker's containerd if it is to count as preinstalled", async () => {
    const install = { source: "preinstalled", registries: null, containerdConfig: null };
    expect(await lab.failedUp({ cluster: { install }, controlPlanes: { cp: h2 } }))
      .to.include("has the CRI plugin off")
      .and.include("SystemdCgroup = true");
    expect(await h2.succeeds("test -e /var/lib/pulumi-kubeadm")).to.equal(false);
  });

  it("wait for apt's locks, and use the cluster's link and not the default route's", async () => {
    await h1.write("/root/hold.pl", HOLD_APT);
    await h1.run("systemd-run -q --unit holder perl /root/hold.pl");
    const run = lab.edit({ containerd: 1, cluster, controlPlanes: { cp: h1 } }).start(...UP);
    await eventually("apt to wait", () =>
      h1.succeeds("grep 'Could not get lock' /var/log/pulumi-kubeadm/packages.log"),
    );
    await h1.run("systemctl is-active holder; touch /root/unlock");
    const { code, output } = await run.finished;
    expect(code, output).to.equal(0);
    lab.kube = await Kube.of(lab.stack);
    const flags = await Promise.all(["kubelet", "kube-apiserver", "etcd"].map((name) => commandLine(h1, name)));
    for (const own of flags) expect(own.join()).to.include(h1.address).and.not.include("198.51.100");
  });

  it("report a clock that is minutes off", async () => {
    await h2.write("/usr/local/bin/date", '#!/bin/sh\nexec faketime -f -10m /bin/date "$@"', "755");
    expect(await lab.failedUp(worker())).to.match(/w \(.*cannot join: its clock is (59|60)\d s behind/);
    await h2.run("rm /usr/local/bin/date");
  });

  it("name the ports that a firewall closes, and leave it on", async () => {
    await h2.run(
      "nft 'add table inet guard; add chain inet guard input { type filter hook input priority 0; }; add rule inet guard input reject'",
    );
    await firewall("ct state established,related accept", "iif lo accept", "tcp dport 22 accept");
    expect(await lab.failedUp(worker())).to.include(`TCP 10250 of w (${h2.address}), from cp`);
    await firewall("tcp dport 10250 accept");
    expect(await lab.failedUp(worker()))
      .to.include(`w (${h2.address}) filters with nftables`)
      .and.include("sudo nft insert rule inet guard input udp dport 8472 accept");
    await firewall("udp dport 8472 accept");
    await lab.up(worker());
    expect(await h2.run("nft list table inet guard")).to.include("reject");
  });

  it("fix Docker's containerd, and run a CoreDNS that does not loop", async () => {
    expect(await h2.run("cat /etc/containerd/config.toml"))
      .to.include("/var/lib/theirs")
      .and.include("SystemdCgroup = true");
    await lab.kube.do("cordon h1");
    await lab.kube.do("delete pods -n kube-system -l k8s-app=kube-dns");
    await lab.kube.serve("web", on(h2));
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
    expect(
      await lab.kube.do("get pods -n kube-system -l k8s-app=kube-dns -o jsonpath={..nodeName},{..restartCount}"),
    ).to.equal("h2 h2,0 0");
    await lab.kube.do("uncordon h1");
  });

  it("allow anonymous access only where probes and joins need it", async () => {
    expect(await h2.run(`curl -sk -o /dev/null -w '%{http_code}' https://${h1.address}:6443/version`)).to.equal("401");
    await lab.expectSettled("--refresh");
  });

  it("refuse one machine under two addresses, naming both", async () => {
    const twin = `${NETWORK}.102`;
    await h2.run(`ip addr add ${twin}/32 dev eth0`);
    expect(await lab.failedUp({ workers: { ...worker().workers, twin: { host: twin } } }))
      .to.include("are the same machine")
      .and.include(twin)
      .and.include(h2.address);
    expect(await restartedBy([h2], () => lab.up({}, "--refresh"))).to.deep.equal({});
  });

  it("keep a runtime that another tool adds, and pod routes when networkd restarts", async () => {
    await h2.run(
      `printf '[${CRI}.containerd.runtimes.gpu]\\nruntime_type = "io.containerd.runc.v2"\\n' >>/etc/containerd/config.toml`,
    );
    const containerdConfig = `[${CRI}]\nrestrict_oom_score_adj = true\nmax_concurrent_downloads = 4`;
    await lab.up({ cluster: { ...cluster, install: { containerdConfig } }, cni: { mode: "direct" } }, "--refresh");
    expect(await h2.run("cat /etc/containerd/config.toml"))
      .to.include("runtimes.gpu")
      .and.include("max_concurrent_downloads = 4");
    const routes = await h1.run("ip route show proto 107");
    expect(routes).to.include(`via ${h2.address}`);
    await h1.write(
      "/etc/systemd/network/eth0.network",
      `[Match]\nName=eth0\n[Network]\nAddress=${h1.address}/24\nLinkLocalAddressing=no`,
    );
    const restart = async () => {
      await h1.run("systemctl restart systemd-networkd");
      await eventually("networkd", () => h1.succeeds("networkctl list eth0 | grep -w configured"), 20);
    };
    // The first time, it replaces the link's address, and the kernel drops the routes.
    await restart();
    await eventually("the routes", async () => (await h1.run("ip route show proto 107")) === routes, 20);
    await h1.run("systemctl kill -s STOP pulumi-kubeadm-routes");
    await restart();
    expect(await h1.run("ip route show proto 107; systemctl kill -s CONT pulumi-kubeadm-routes")).to.equal(routes);
  });

  it("name the settings that another tool's drop-in hides from containerd 1.x", async () => {
    await h2.write("/etc/containerd/gpu.toml", `version = 2\n[${CRI}]\nenable_cdi = true`);
    await h2.run(
      `cp /etc/containerd/config.toml /root; sed -i '1i imports = ["/etc/containerd/gpu.toml"]' /etc/containerd/config.toml`,
    );
    expect(await lab.up(worker({ hostAliases: {} }))).to.match(/imports overrides .*SystemdCgroup/);
    await h2.run("cp /root/config.toml /etc/containerd");
    await lab.up(worker());
  });

  it("come back Ready although the boot turns swap on and forwarding off, and rewrites /etc/hosts", async () => {
    // The host's /proc/swaps is a plain file, and it may not call the real swapoff.
    await h2.write(
      "/usr/local/sbin/swapoff",
      '#!/bin/sh\nhead=$(head -n 1 /proc/swaps); echo "$head" >/proc/swaps',
      "755",
    );
    await h2.run("echo net.ipv4.ip_forward=0 >>/etc/sysctl.conf");
    const unhelpful =
      "echo /dev/zram0 partition 1024 0 5 >>/proc/swaps; sysctl -p; echo 127.0.0.1 localhost >/etc/hosts";
    await atBoot(h2, "late", "After=pulumi-kubeadm-host.service\nBefore=kubelet.service", unhelpful);
    await h2.reboot();
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
    expect(await h2.run("journalctl -b -u late -o cat")).to.include("ip_forward = 0");
    expect(await h2.run("wc -l </proc/swaps; sysctl -n net.ipv4.ip_forward; grep -c db.internal /etc/hosts")).to.equal(
      "1\n1\n1",
    );
    await lab.expectSettled("--refresh");
  });

  it("drain and drop the kubelet's checkpoint when cpuManagerPolicy changes", async () => {
    const pinned = worker({ kubelet: { cpuManagerPolicy: "static", reservedSystemCPUs: "0" } });
    expect((await lab.edit(pinned).preview()).flatMap(({ plan }) => plan)).to.include("drain");
    for (const [change, policy] of [
      [pinned, "static"],
      [worker(), "none"],
    ] as const) {
      expect(await lab.up(change)).to.match(/\bw: drain/);
      expect(await h2.run("cat /var/lib/kubelet/cpu_manager_state")).to.include(`"policyName":"${policy}"`);
    }
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
  });
});
