import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { haproxyConfig } from "../../../provider/config/render/endpoint";
import { h1, h2, h3, h4, h5, type LabHost } from "../../lab/host";
import { IS_CURRENT, KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { SERVICES_DIR, startService } from "../../lab/services";
import { NETWORK, SERVICES_ADDRESS } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { startEtcd } from "../../support/etcd";
import { on } from "../../support/kube";
import { etcdMembers, leftovers, reachesApi, scenario } from "../../support/scenario";

const ALL_READY = { h1: true, h2: true, h3: true, h4: true, h5: true };
const nodes = { controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4, w2: h5 } };

scenario("a virtual IP", { hosts: 5 }, (lab) => {
  const virtualIp = `${NETWORK}.100`;
  async function holders(hosts: LabHost[]) {
    const holds = await Promise.all(hosts.map((host) => host.succeeds(`ip addr | grep -qF ${virtualIp}/`)));
    return hosts.filter((_, index) => holds[index]);
  }

  it("is refused if something already has it", async () => {
    const output = await lab.failedUp({ cluster: { endpoint: { virtualIp: SERVICES_ADDRESS } }, ...nodes });
    expect(output).to.include(`cannot hold the virtual IP ${SERVICES_ADDRESS}: it is in use`);
  });

  it("serves 3 + 2, from one control plane", async () => {
    await lab.up({ cluster: { endpoint: { virtualIp } }, ...nodes });
    expect(await lab.kube.readiness()).to.deep.equal(ALL_READY);
    expect(await lab.stack.outputs()).to.deep.include({ internalEndpoint: { host: virtualIp, port: 6443 } });
    expect(await holders([h1, h2, h3])).to.deep.equal([h1]);
    for (const host of [h2, h3])
      expect(await host.run("journalctl -u pulumi-kubeadm-keepalived")).not.to.include("MASTER STATE");
    await lab.expectSettled("--refresh");
  });

  it("leaves a machine whose API server has stopped", async () => {
    await h1.run("pkill -STOP -x kube-apiserver");
    await eventually("another holder", async () => (await holders([h2, h3])).length === 1, 30);
    expect(await holders([h1])).to.deep.equal([]);
    await h1.run("pkill -CONT -x kube-apiserver");
  });

  it("moves when its holder is killed, and the workers stay Ready", async () => {
    const holder = (await holders([h1, h2, h3]))[0]!;
    const isReady = async () => (await lab.kube.readiness())[holder.name];
    await holder.kill();
    await Promise.all([h4, h5].map(reachesApi));
    await eventually("it to be NotReady", async () => !(await isReady()));
    expect(await lab.kube.readiness()).to.deep.equal({ ...ALL_READY, [holder.name]: false });
    await holder.boot();
    await eventually("it to be back", isReady);
    expect(await holders([h1, h2, h3]))
      .to.have.length(1)
      .and.not.include(holder);
  });

  it("is handed over by control planes that leave, and the kubeconfig stays the same", async () => {
    const { kubeconfig } = await lab.stack.outputs();
    await lab.up({ controlPlanes: { a: h1 } });
    expect((await lab.stack.outputs()).kubeconfig).to.equal(kubeconfig);
    await eventually("the API", () => lab.kube.do("get --raw /readyz"));
    expect(await holders([h1, h2, h3])).to.deep.equal([h1]);
    expect(await leftovers(h2)).to.equal("");
  });
});

scenario("the user's own load balancer", { hosts: 5 }, (lab) => {
  const hostAliases = { "api.lab.test": SERVICES_ADDRESS };
  const aliased = (hosts: Record<string, LabHost>) =>
    Object.fromEntries(Object.entries(hosts).map(([name, host]) => [name, { host, hostAliases }]));
  const named = { controlPlanes: aliased(nodes.controlPlanes), workers: aliased(nodes.workers) };
  const cluster = { endpoint: "api.lab.test:8443", kubeconfig: { server: `${SERVICES_ADDRESS}:8443` } };

  it("is refused at once if its name does not resolve", async () => {
    expect(await lab.failedUp({ cluster, ...nodes })).to.include(
      "does not lead to the API server: the name api.lab.test does not resolve",
    );
  });

  it("is named when it does not lead to the API server", async () => {
    const output = await lab.failedUp({ cluster: { ...cluster, timeouts: { retry: "5s" } }, ...named });
    expect(output).to.match(/the endpoint api.lab.test:8443 does not lead to the API server: .*onnect[^]*forwards TCP/);
  });

  it("serves 3 + 2 once it does", async () => {
    const config = haproxyConfig([h1, h2, h3].map(({ address }) => ({ nodeIp: address }))).replace(
      /bind .*/,
      "bind :8443",
    );
    writeFileSync(join(SERVICES_DIR, "haproxy.cfg"), config);
    await startService("haproxy -f /srv/haproxy.cfg");
    await lab.up({ cluster, ...named });
    expect(await lab.kube.readiness()).to.deep.equal(ALL_READY);
    expect(await etcdMembers(h1)).to.deep.equal(["h1", "h2", "h3"]);
    expect(readFileSync(lab.kube.kubeconfigFile, "utf8")).to.include(`server: https://${SERVICES_ADDRESS}:8443`);
    expect(await h4.succeeds("command -v haproxy")).to.equal(false);
    await lab.expectSettled("--refresh");
  });

  it("takes a new kubeconfig.server and proxyUrl in place", async () => {
    await lab.up({
      cluster: { ...cluster, kubeconfig: { server: "public.lab.test:443", proxyUrl: "socks5://localhost:1080" } },
    });
    expect(readFileSync(lab.kube.kubeconfigFile, "utf8"))
      .to.include("server: https://public.lab.test:443")
      .and.include("proxy-url: socks5://localhost:1080");
    for (const { address } of [h1, h2, h3]) {
      await h4.run(
        `curl -fsS --cacert /etc/kubernetes/pki/ca.crt --connect-to ::${address}:6443 https://public.lab.test/readyz`,
      );
    }
  });
});

// kubeadm 1.34 wants a newer etcd than Debian has.
const version = IS_CURRENT ? KUBERNETES : PREVIOUS_KUBERNETES;

scenario("an external etcd", { hosts: 3, versions: [version] }, (lab) => {
  let etcd: Awaited<ReturnType<typeof startEtcd>>;

  it("holds the data of a cluster whose control planes run none", async () => {
    etcd = await startEtcd();
    await lab.up({
      cluster: { version, etcd: { imageTag: null, external: etcd.access } },
      controlPlanes: { a: h1, b: h2 },
      workers: { w: h3 },
    });
    await lab.kube.serve("web", on(h3));
    expect(await lab.kube.fetch("web", h2)).to.equal("hello");
    expect(await etcd.keys("/registry/deployments/default")).to.deep.equal(["/registry/deployments/default/web"]);
    for (const host of [h1, h2]) expect(await host.succeeds("pgrep -x etcd")).to.equal(false);
    expect(await lab.stack.exported()).not.to.include("PRIVATE KEY");
    await lab.expectSettled("--refresh");
  });

  it("is backed up before a rotation, through its client certificate", async () => {
    await lab.up(lab.withCluster({ rotate: { serviceAccountKey: "1" } }));
    const first = '"$(ls /var/lib/pulumi-kubeadm/snapshots/*.tar.gz | head -n 1)"';
    expect(await h1.succeeds(`tar -xzOf ${first} etcd.db | grep -aq /registry/deployments/default/web`)).to.equal(true);
  });

  it("outlives the control plane that ran init", async () => {
    await lab.up({ controlPlanes: { b: h2 } });
    expect(await lab.kube.readiness()).to.deep.equal({ h2: true, h3: true });
    expect((await leftovers(h1)).split("\n").filter((path) => !path.includes("/snapshots/"))).to.deep.equal([]);
  });
});
