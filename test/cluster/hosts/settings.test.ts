import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { buildStocked } from "../../lab/build/roots";
import { h1, h2 } from "../../lab/host";
import { etcdTagFor, KUBERNETES } from "../../lab/releases";
import { BUSYBOX_IMAGE, STOCKED_ROOT } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { buildCluster, prepareHosts } from "../../support/by-hand";
import { CertificateAuthority, RELAY } from "../../support/certificate-authority";
import { on } from "../../support/kube";
import { restartedBy, scenario } from "../../support/scenario";

const MANIFESTS = "/etc/kubernetes/manifests";
const OWN_POD = JSON.stringify({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name: "own" },
  spec: { hostNetwork: true, containers: [{ name: "etcd", image: BUSYBOX_IMAGE, command: ["sleep", "inf"] }] },
});
const SECOND_RUNTIME = `[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.second]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "/usr/local/bin/second", SystemdCgroup = true }`;
/** As on Ubuntu 26.04, where cp, mv and rm are still GNU's. */
const USE_RUST = `apt-get update -q; apt-get install -qy --no-install-recommends rust-coreutils sudo-rs
  for file in /usr/lib/cargo/bin/coreutils/*; do case \${file##*/} in cp | mv | rm) ;; *) ln -s "$file" /usr/local/bin/ ;; esac; done
  ln -sf "$(command -v sudo-rs)" /usr/bin/sudo`;

/** Packs Debian's programs under RHEL's names, and then takes them and apt away. */
const RPM_REPOSITORY = `apt-get update -q; apt-get install -qy --no-install-recommends dnf rpm createrepo-c curl iptables conntrack jq
  pack() {
    printf '%s\\n' "Name: $1" 'Version: 1' 'Release: 1' 'Summary: -' 'License: -' 'AutoReq: no' %description %install \\
      "mkdir -p %{buildroot}/usr/local/sbin; cp -a $2 %{buildroot}/usr/local/sbin" %files '/usr/local/sbin/*' >/root/spec
    rpmbuild -bb --quiet --define '_rpmdir /srv/rpm' --define '__os_install_post %{nil}' --define '_build_id_links none' /root/spec
    rm $2
  }
  pack iptables-nft /usr/sbin/iptables; pack conntrack-tools /usr/sbin/conntrack; pack jq /usr/bin/jq
  createrepo_c /srv/rpm; mkdir -p /etc/yum.repos.d /etc/dnf/vars; echo 9 >/etc/dnf/vars/releasever
  printf '[lab]\\nname=lab\\nbaseurl=file:///srv/rpm\\ngpgcheck=0\\n' >/etc/yum.repos.d/lab.repo
  rm /usr/bin/apt-get`;

// h1 is the control plane. Both are reached by a name that only an OpenSSH configuration knows.
scenario("machines with settings of their own", { hosts: 0 }, (lab) => {
  const sysctl = (name: string) => h2.run(`sysctl -n ${name} | xargs`);
  const worker = (more: object) => ({ workers: { w: { host: "lab-h2", ...more } } });
  const own = {
    sysctls: { "net.ipv4.tcp_keepalive_time": 123, "net.ipv4.ip_local_port_range": "20000  50000" },
    packages: ["jq"],
    containerdConfig: SECOND_RUNTIME,
    kubeletExtraArgs: ["--root-dir=/var/data/kubelet"],
  };

  it("are built with a user certificate, through a ProxyCommand of an OpenSSH configuration", async () => {
    await buildStocked();
    await Promise.all([h1, h2].map(async (host) => (await host.create(STOCKED_ROOT)).booted()));
    const authority = await new CertificateAuthority().trustedBy([h1, h2], "MaxSessions 1", "AuthorizedKeysFile none");
    const configFile = join(authority.dir, "config");
    const entries = [h1, h2].map(({ name, address }) => `Host lab-${name}\n HostName ${address}\n`);
    const { file } = await authority.issue();
    writeFileSync(
      configFile,
      `${entries.join("")}Host lab-*\n User ops\n IdentityFile ${file}\n ProxyCommand ${RELAY}\n`,
    );
    await h1.run(USE_RUST);
    await h2.run("mkdir -p /etc/needrestart/conf.d");
    await h1.run("echo https_proxy=http://127.0.0.1:9 >>/etc/environment");
    await h1.write(`${MANIFESTS}/own.yaml`, OWN_POD);
    await h2.write("/etc/containerd/config.toml", '[plugins."io.containerd.gc.v1.scheduler"]\npause_threshold = 0.0\n');
    await h2.write("/usr/local/bin/second", '#!/bin/sh\n: >/root/second-ran; exec runc "$@"', "755");
    const cluster = {
      ssh: { user: null, privateKey: null, configFile },
      endpoint: "api.lab.test:6443",
      kubeconfig: { server: `${h1.address}:6443` },
      nodeDefaults: { hostAliases: { "api.lab.test": h1.address } },
      backup: { directory: "/var/backups/etcd" },
    };
    await lab.up({ cluster, controlPlanes: { cp: { host: "lab-h1" } }, ...worker(own) });
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true });
    expect(await h2.run("cat /etc/containerd/config.toml")).to.include("pause_threshold = 0.0");
    expect(await h1.run("systemctl start pulumi-kubeadm-backup; ls /var/backups/etcd")).to.include(".tar.gz");
    await lab.expectSettled("--refresh");
  });

  it("tell needrestart to leave our jobs alone", async () => {
    const rule = `do $_ for glob "/etc/needrestart/conf.d/*.conf"; print map { $nrconf{override_rc}{$_} } grep { "pulumi-kubeadm-job-join.service" =~ $_ } keys %{$nrconf{override_rc}}`;
    expect(await h2.run(`perl -e '${rule}'`)).to.equal("0");
  });

  it("run pods of a second runtime class, on the node that has it", async () => {
    await lab.kube.apply({
      apiVersion: "node.k8s.io/v1",
      kind: "RuntimeClass",
      metadata: { name: "second" },
      handler: "second",
    });
    await lab.kube.serve("web", { ...on(h2), runtimeClassName: "second" });
    expect(await h2.succeeds("test -e /root/second-ran && command -v jq")).to.equal(true);
    expect(await h1.run("cat /etc/containerd/config.toml")).not.to.include("second");
  });

  it("name a copy of a manifest at once, and take a flag although logins have a proxy", async () => {
    const edit = lab.withCluster({ scheduler: { extraArgs: ["--v=2"] } });
    await h1.run(`cp ${MANIFESTS}/kube-scheduler.yaml{,.bak}`);
    expect(await lab.failedUp(edit)).to.include(`${MANIFESTS}/kube-scheduler.yaml.bak`);
    await h1.run(`rm ${MANIFESTS}/kube-scheduler.yaml.bak`);
    await lab.up(edit);
    expect(await lab.kube.do("get configmap kubeadm-config -n kube-system -o yaml")).to.match(/name: v\s+value: "2"/);
  });

  it("keep sysctls over a reboot, report them as drift, and put back the old value", async () => {
    await h2.reboot();
    await h2.booted();
    await eventually("the kubelet", () => h2.succeeds("systemctl is-active kubelet"));
    expect(await sysctl("net.ipv4.ip_local_port_range")).to.equal("20000 50000");
    await h2.run("sysctl -w net.ipv4.tcp_keepalive_time=5");
    const plan = (await lab.stack.preview("--refresh")).flatMap((step) => step.plan);
    expect(plan).to.include("fix: the sysctl net.ipv4.tcp_keepalive_time differs");
    const edit = worker({ ...own, sysctls: { "net.ipv4.tcp_keepalive_time": 123 } });
    await lab.kube.awaitPods("web", 1);
    expect(await restartedBy([h1], () => lab.up(edit, "--refresh"))).to.deep.equal({});
    expect(await sysctl("net.ipv4.tcp_keepalive_time")).to.equal("123");
    expect(await sysctl("net.ipv4.ip_local_port_range")).to.equal("32768 60999");
  });

  it("are left with their own static pod and files, and no pod's data", async () => {
    await h2.write("/var/data/kubelet/notes", "mine");
    await lab.stack.destroy();
    expect(await h1.run(`ls -A ${MANIFESTS}`)).to.equal("own.yaml");
    expect(await h2.run("find /var/data/kubelet -type f; grep /var/data /proc/mounts || true")).to.equal(
      "/var/data/kubelet/notes",
    );
    expect(await sysctl("net.ipv4.tcp_keepalive_time")).to.equal("7200");
  });
});

scenario("an adopted etcd with its own data folder", { hosts: 1 }, (lab) => {
  it("is erased by a destroy, and nothing beside it is", async () => {
    const layout = { version: KUBERNETES, controlPlanes: [h1], workers: [] };
    await prepareHosts(layout);
    await buildCluster(layout, `etcd: {local: {imageTag: "${etcdTagFor(KUBERNETES) ?? ""}", dataDir: /var/data}}`);
    await h1.run("echo mine >/var/data/notes; mkdir -p /var/lib/etcd; echo another >/var/lib/etcd/notes");
    const install = { source: "preinstalled", registries: null, containerdConfig: null };
    const cluster = { adopt: true, install, endpoint: h1.address };
    await lab.up({ cluster, controlPlanes: { cp: h1 }, cni: false });
    await lab.stack.destroy();
    expect(await h1.run("find /var/data /var/lib/etcd -type f")).to.equal("/var/data/notes\n/var/lib/etcd/notes");
  });
});

scenario("a machine with dnf", { hosts: 0 }, (lab) => {
  it("gets its packages by their names there", async () => {
    await buildStocked();
    await (await h1.create(STOCKED_ROOT)).booted();
    await h1.write("/root/repository.sh", RPM_REPOSITORY);
    await h1.run("bash -e /root/repository.sh");
    await lab.up({ cluster: { endpoint: h1.address }, controlPlanes: { cp: { host: h1, packages: ["jq"] } } });
    expect((await h1.run("rpm -qa --qf '%{name}\\n' | sort")).split("\n")).to.deep.equal([
      "conntrack-tools",
      "iptables-nft",
      "jq",
    ]);
    await lab.expectSettled("--refresh");
  });
});

scenario("a machine whose name has over 63 characters", { hosts: 1 }, (lab) => {
  it("is refused before it joins, with the cause", async () => {
    await h1.run(`hostname ${"a".repeat(60)}.lab`);
    expect(await lab.failedUp({ controlPlanes: { cp: h1 } })).to.match(/63[^]*nodeName/);
    expect(await h1.succeeds("test -e /etc/kubernetes")).to.equal(false);
  });
});
