import { expect } from "chai";
import { buildOldUfw, buildStocked } from "../../lab/build/roots";
import { h1, h2, h3, h4, type LabHost } from "../../lab/host";
import { NETWORK, STOCKED_ROOT } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { etcdMembers, leftovers, scenario } from "../../support/scenario";

const install = (host: LabHost, names: string) =>
  host.run(`apt-get update -q; DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends ${names}`);
/** ufw's sysctl file has settings of the whole kernel. */
const START_UFW = `sed -i 's/^IPT_SYSCTL=.*/IPT_SYSCTL=/' /etc/default/ufw; systemctl enable ufw
  ufw logging off; ufw allow 22/tcp; ufw default reject routed; ufw --force enable`;
/** firewalld would wait for polkit, which cannot start here. */
const START_FIREWALLD =
  "rm -f /usr/share/dbus-1/system-services/*PolicyKit*; systemctl reload dbus; systemctl enable --now firewalld";
const ufwRules = () => h2.run("ufw show added");
const firewalldRules = () => h3.run("firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones");

// h1 ends FORWARD with a REJECT. h2 has ufw, and h3 has firewalld and NetworkManager.
scenario("machines with firewalls", { hosts: 1 }, (lab) => {
  const open = { u: { host: h2, firewall: "open" }, f: { host: h3, firewall: "open" } };
  let before: string[];

  it("start with their own rules", async () => {
    await buildStocked();
    await Promise.all([h2, h3].map(async (host) => (await host.create(STOCKED_ROOT)).booted()));
    // There is no udev here to tell NetworkManager which links are veths.
    await h3.write(
      "/etc/NetworkManager/conf.d/lab.conf",
      "[keyfile]\nunmanaged-devices=interface-name:veth*;interface-name:eth0",
    );
    await Promise.all([install(h1, "iptables"), install(h2, "ufw"), install(h3, "firewalld network-manager")]);
    await h1.run("iptables -A FORWARD -d 192.0.2.1 -j DROP; iptables -A FORWARD -j REJECT");
    await h2.run(START_UFW);
    await h3.run(`${START_FIREWALLD}; systemctl enable --now NetworkManager
      firewall-cmd --permanent --add-port={10250/tcp,8472/udp}; firewall-cmd --reload`);
    before = [await ufwRules(), await firewalldRules()];
  });

  it("name the firewall and its command, where a join or the pods' traffic would fail", async () => {
    expect(await lab.failedUp({ controlPlanes: { cp: h1 }, workers: { u: h2, f: h3 } }))
      .to.include(`u (${h2.address}) filters with ufw`)
      .and.include("sudo ufw allow 10250/tcp");
    expect(await lab.failedUp({ controlPlanes: { cp: h1 }, workers: { u: open.u, f: h3 } }))
      .to.include(`do not reach those on f (${h3.address})`)
      .and.include("sudo firewall-cmd --permanent --zone=trusted --add-source=10.244.0.0/16");
  });

  it("carry pods' traffic once they are opened, and keep their narrower rules first", async () => {
    await lab.up({ controlPlanes: { cp: h1 }, workers: open });
    await lab.kube.serve("web", on(h3));
    for (const host of [h1, h2]) expect(await lab.kube.fetch("web", host)).to.equal("hello");
    expect(await h1.run("iptables -S FORWARD")).to.match(/192\.0\.2\.1[^]*-j PULUMI-KUBEADM\n.*-j REJECT/);
    expect(await h3.run("nmcli -t -f DEVICE,STATE device")).to.include("kubeadm-vx:unmanaged");
    await lab.expectSettled("--refresh");
  });

  it("still do after a reboot, a reload and a flush, with no run", async () => {
    await h2.reboot();
    await h2.booted();
    await h3.run("firewall-cmd --reload");
    await h1.run("iptables -F; iptables -A FORWARD -j REJECT; ip link del kubeadm-vx");
    await eventually("h2 to be Ready", () => h2.succeeds("systemctl is-active kubelet ufw"));
    for (const host of [h1, h2]) expect(await lab.kube.fetch("web", host)).to.equal("hello");
    expect(await h2.run("iptables -S FORWARD")).to.match(/-j PULUMI-KUBEADM[^]*ufw-reject-forward/);
  });

  it("show a broken path in a refresh, which the update mends", async () => {
    await h3.run("firewall-cmd --zone=trusted --remove-source=10.244.0.0/16");
    const plan = (await lab.stack.preview("--refresh")).flatMap((step) => step.plan).join("\n");
    expect(plan).to.include("do not reach those on f").and.include("its firewall lacks");
    await lab.up({}, "--refresh");
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
  });

  it("get their own rules back as they leave", async () => {
    await lab.kube.do("delete deployment web");
    await lab.up({ workers: {} });
    expect([await ufwRules(), await firewalldRules()]).to.deep.equal(before);
    for (const host of [h2, h3]) expect(await leftovers(host)).to.equal("");
  });
});

scenario("control planes with firewalls", { hosts: 0 }, (lab) => {
  const cluster = { nodeDefaults: { firewall: "open" } };
  const reaches = (from: LabHost, to: LabHost, port: number) =>
    from.succeeds(`timeout 2 bash -c '</dev/tcp/${to.address}/${port}'`);
  /** Of the API, etcd and the kubelet. */
  const openPorts = async (from: LabHost, to: LabHost) => {
    const ports = [6443, 2379, 2380, 10250];
    const found = await Promise.all(ports.map((port) => reaches(from, to, port)));
    return ports.filter((_, index) => found[index]);
  };
  const allRules = async () => (await ufwRules()) + (await firewalldRules());

  it("start together, and let in to each port only those who need it", async () => {
    await buildStocked();
    await Promise.all([h1, h2, h3, h4].map(async (host) => (await host.create(STOCKED_ROOT)).booted()));
    await Promise.all([install(h2, "ufw"), install(h3, "firewalld")]);
    await Promise.all([h2.run(START_UFW), h3.run(START_FIREWALLD)]);
    // What h3 sends to h2 does not come from its nodeIp.
    await h3.run(`ip addr add ${NETWORK}.103/32 dev eth0; ip route add ${h2.address} dev eth0 src ${NETWORK}.103`);
    await lab.up({ cluster, controlPlanes: { b: h2, c: h3 } });
    expect(await etcdMembers(h2)).to.deep.equal(["h2", "h3"]);
    for (const to of [h2, h3]) expect(await openPorts(h4, to)).to.deep.equal([6443]);
  });

  it("follow the joins of a control plane and of a worker", async () => {
    await lab.up({ controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w: h4 } });
    for (const to of [h2, h3]) {
      expect(await openPorts(h1, to)).to.deep.equal([6443, 2379, 2380, 10250]);
      expect(await openPorts(h4, to)).to.deep.equal([6443, 10250]);
    }
    await lab.expectSettled("--refresh");
  });

  it("lose the rules that an earlier release opened to every address", async () => {
    await h2.run("ufw allow 2379/tcp; echo ufw delete allow 2379/tcp >>/var/lib/pulumi-kubeadm/firewall");
    await lab.up({}, "--refresh");
    expect(await openPorts(h4, h2)).to.deep.equal([6443, 10250]);
  });

  it("follow their removals", async () => {
    await lab.up({ controlPlanes: { b: h2, c: h3 }, workers: {} });
    expect(await allRules())
      .not.to.include(h1.address)
      .and.not.to.include(h4.address);
    expect(await openPorts(h3, h2)).to.have.length(4);
    await lab.expectSettled("--refresh");
  });
});

scenario("a virtual IP behind a ufw that does not know VRRP", { hosts: 1 }, (lab) => {
  const virtualIp = `${NETWORK}.100`;
  const ownRules = () => h2.run("ufw show added; cat /etc/ufw/before.rules; iptables -S ufw-before-input");
  const hearsAdverts = () =>
    eventually("h2 to hear the holder", () =>
      h2.succeeds("iptables -nvx -L ufw-before-input | awk '$4 ~ /^(112|vrrp)$/ && $1 > 0' | grep -q ."),
    );
  let before: string;

  it("lets VRRP in, also after a reload", async () => {
    await buildStocked();
    await (await h2.create(STOCKED_ROOT)).booted();
    await install(h2, "ufw");
    await h2.write("/root/old-ufw", await buildOldUfw());
    await h2.run(`base64 -d /root/old-ufw | tar -xz -C /; sed -i 's/^IPT_SYSCTL=.*/IPT_SYSCTL=/' /etc/default/ufw
      ufw logging off; ufw allow 22/tcp; ufw --force enable`);
    expect(await h2.succeeds("ufw allow to 0.0.0.0/0 proto vrrp")).to.equal(false);
    before = await ownRules();
    await lab.up({ cluster: { endpoint: { virtualIp } }, controlPlanes: { a: h1, b: { host: h2, firewall: "open" } } });
    await hearsAdverts();
    await h2.run("ufw disable; ufw --force enable");
    await hearsAdverts();
    expect(await h2.run("ip -o addr")).not.to.include(virtualIp);
    await lab.expectSettled("--refresh");
  });

  it("gets its own rules back", async () => {
    await lab.stack.destroy();
    expect(await ownRules()).to.equal(before);
  });
});
