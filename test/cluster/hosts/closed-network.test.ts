import { expect } from "chai";
import { utils } from "ssh2";
import { h1, h2, h3, type LabHost } from "../../lab/host";
import { labSettings, privateKey } from "../../lab/lab";
import { MIRROR_URL, NETWORK, SERVICES_ADDRESS } from "../../lab/settings";
import { on } from "../../support/kube";
import { startProxy } from "../../support/proxy";
import { startPrivateRegistry } from "../../support/registry";
import { leftovers, restartedBy, scenario } from "../../support/scenario";

/** Each ends in a word that survives any escaping, to search for. */
const secret = (word: string) => `-it's "$(x)" %h \\ é@/#${word}`;
const WORDS = { sudo: "sudoSesame", proxy: "proxySesame", registry: "registrySesame", rotated: "rotatedSesame" };

scenario("a closed network behind a bastion", { hosts: 3 }, (lab) => {
  const nodes = [h1, h2];
  let proxy: Awaited<ReturnType<typeof startProxy>>;
  let registry: Awaited<ReturnType<typeof startPrivateRegistry>>;
  let output = "";
  const cluster = (password: string, more = {}) => ({
    ssh: { privateKey: { env: "SSH_KEY" }, sudoPassword: secret(WORDS.sudo), bastion: { host: h3.address }, ...more },
    install: {
      source: JSON.parse(
        JSON.stringify(labSettings().install.source).replaceAll(MIRROR_URL, "http://files.closed.test"),
      ) as object,
      registries: { "registry.k8s.io": { mirrors: [registry.url], username: "lab", password: secret(password) } },
      trustedCAs: [registry.authority.replaceAll("\n", "\r\n")],
      proxy: { http: proxy.url, https: proxy.url, noProxy: ["*.internal"] },
    },
  });
  async function placesOf(word: string, host: LabHost) {
    // The word comes from a file, to keep it out of the process list.
    await host.write("/dev/shm/word", word);
    return host.run(`grep -rlsFf /dev/shm/word /etc /run /home /root /tmp /var/tmp /var/log /var/cache /var/lib/{pulumi-kubeadm,kubelet,etcd} -D skip --exclude-dir=io.containerd.runtime.v2.task || true
      { journalctl --no-pager; ps -eww -o args; systemctl show '*'; } | grep -Ff /dev/shm/word || true`);
  }

  it("is built with a sudo password, through a proxy, from a registry with a password and its own CA", async () => {
    proxy = await startProxy(secret(WORDS.proxy), /kubelet$/);
    registry = await startPrivateRegistry("images.closed.test", secret(WORDS.registry));
    for (const host of nodes) {
      await host.write("/root/password", `ops:${secret(WORDS.sudo)}\n`);
      await host.run(`chpasswd </root/password; rm /root/password; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops
        ip route add unreachable ${SERVICES_ADDRESS}`);
      await host.configureSshd(`AllowUsers ops@${h3.address}`);
    }
    lab.stack.env.SSH_KEY = privateKey();
    output += await lab.up({ cluster: cluster(WORDS.registry), controlPlanes: { cp: h1 }, workers: { w: h2 } });
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true });
    expect(proxy.seen.join()).to.include(".deb").and.include("images.closed.test:5443");
    expect(proxy.seen.filter((url) => url.endsWith("/kubelet"))).to.have.length(3);
    expect(
      await h2
        .run("tr '\\0' '\\n' </proc/$(pgrep -x containerd)/environ | grep ^NO_PROXY=")
        .then((line) => line.split(/[=,]/)),
    ).to.include.members([".internal", "10.244.0.0/16", "10.96.0.0/12", `${NETWORK}.0/24`, "127.0.0.1"]);
    await lab.expectSettled("--refresh");
  });

  it("takes a new password with no drain", async () => {
    await registry.setPassword(secret(WORDS.rotated));
    const rotate = async () => (output += await lab.up({ cluster: cluster(WORDS.rotated) }));
    expect(await restartedBy(nodes, rotate)).to.deep.equal({ h1: ["containerd"], h2: ["containerd"] });
    await lab.kube.serve("web", on(h2));
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
  });

  it("keeps each secret only in the file that needs it", async () => {
    const key = privateKey().split("\n")[3]!;
    const state = await lab.stack.exported();
    for (const word of [...Object.values(WORDS), key]) expect(output + state).not.to.include(word);
    for (const host of nodes) {
      const places = [];
      for (const word of [WORDS.sudo, key, WORDS.registry, WORDS.rotated, WORDS.proxy])
        places.push(await placesOf(word, host));
      expect(places).to.deep.equal(["", "", "", "/etc/containerd/config.toml", "/etc/pulumi-kubeadm/proxy.env"]);
      expect(await host.run("stat -c %a /etc/containerd/config.toml /etc/pulumi-kubeadm/proxy.env")).to.equal(
        "600\n600",
      );
    }
  });

  it("stops at a changed key of the bastion or a machine, and goes on once it is accepted", async () => {
    for (const host of [h2, h3]) {
      await host.run(
        "rm /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -C '' -f /etc/ssh/ssh_host_ed25519_key; systemctl restart ssh",
      );
    }
    const worker = { host: h2, labels: { edited: "yes" } };
    expect(await lab.failedUp({ workers: { w: worker } })).to.include(`set bastion.hostKey to "${h3.hostKey}"`);
    const accepting = cluster(WORDS.rotated, { bastion: { host: h3.address, hostKey: h3.hostKey } });
    expect(await lab.failedUp({ cluster: accepting })).to.include(`set the node's ssh.hostKey to "${h2.hostKey}"`);
    const accept = () => lab.up({ cluster: accepting, workers: { w: { ...worker, ssh: { hostKey: h2.hostKey } } } });
    expect(await restartedBy(nodes, accept)).to.deep.equal({});
    await lab.expectSettled("--refresh");
  });

  it("is destroyed with a key that was rotated since, and leaves no password or CA", async () => {
    const rotated = utils.generateKeyPairSync("ecdsa", { bits: 256 });
    for (const host of [...nodes, h3]) await host.write("/home/ops/.ssh/authorized_keys", rotated.public);
    lab.stack.env.SSH_KEY = rotated.private;
    await lab.stack.destroy();
    for (const host of nodes) {
      await host.run(`ip route del ${SERVICES_ADDRESS}`);
      expect(await leftovers(host)).to.equal("");
      for (const word of ["Sesame", registry.authority.split("\n")[2]!])
        expect(await placesOf(word, host)).to.equal("");
    }
  });
});
