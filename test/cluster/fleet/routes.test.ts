// Nodes follow the published list of peers, so adding or removing one logs in to no other worker.
import { expect } from "chai";
import { h1, h2, h3, h4, LabHost } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { type Scenario, scenario, sshLogins } from "../../support/scenario";

const routesOf = (host: LabHost) => host.run("ip route show proto 107");
const workersOn = (hosts: LabHost[]) => Object.fromEntries(hosts.map((host) => [host.name, host]));

/** The names of the hosts that `action` logs in to. */
async function loginsDuring(hosts: LabHost[], action: () => Promise<unknown>) {
  const before = await Promise.all(hosts.map(sshLogins));
  await action();
  const after = await Promise.all(hosts.map(sshLogins));
  return hosts.filter((_, index) => after[index] !== before[index]).map(({ name }) => name);
}

async function podOn({ kube }: Scenario, host: LabHost) {
  await kube.serve(`on-${host.name}`, on(host));
  return kube.do(`get pods -l app=on-${host.name} -o jsonpath={.items[0].status.podIP}`);
}

const fetchFrom = (host: LabHost, address: string) => host.run(`curl -fsS -m 5 http://${address}`);

scenario("routes among twenty workers", { hosts: 22 }, (lab) => {
  const workers = Array.from({ length: 20 }, (_, index) => new LabHost(index + 2));
  const newcomer = new LabHost(22);

  it("reach a new worker with no login to the others, also from one that was off meanwhile", async () => {
    await lab.up({ controlPlanes: { cp: h1 }, workers: workersOn(workers) });
    const running = workers.filter(({ name }) => name !== h2.name);
    await h2.kill();
    await eventually("h2 to be seen as down", async () => !(await lab.kube.readiness()).h2);
    expect(await loginsDuring(running, () => lab.up({ workers: workersOn([...workers, newcomer]) }))).to.deep.equal([]);
    const address = await podOn(lab, newcomer);
    for (const host of [h1, ...running]) expect(await fetchFrom(host, address), host.name).to.equal("hello");
    await lab.expectSettled();
    await h2.boot();
    await h2.booted();
    expect(await lab.kube.fetchPod(address, h2)).to.equal("hello");
  });
});

scenario("a node's routes", { hosts: 4 }, (lab) => {
  const PEERS = "configmap pulumi-kubeadm-peers -n kube-system";

  it("follow a worker that comes and goes, where sshd forwards nothing too", async () => {
    await h1.configureSshd("AllowTcpForwarding no");
    await lab.up({ controlPlanes: { cp: h1 }, workers: { w: h2 }, cni: { mode: "direct" } });
    expect(await loginsDuring([h2], () => lab.up({ workers: { w: h2, x: h3 } }))).to.deep.equal([]);
    expect(await routesOf(h2)).to.include(`via ${h3.address}`);
    await h1.configureSshd();
    expect(await loginsDuring([h2], () => lab.up({ workers: { w: h2 } }))).to.deep.equal([]);
    expect(await routesOf(h2)).not.to.include(h3.address);
  });

  it("take the list as data, and stay when it is damaged or deleted", async () => {
    const before = await routesOf(h2);
    const list = await lab.kube.do(`get ${PEERS} -o jsonpath={.data.peers}`);
    const publish = (peers: string) =>
      lab.kube.run([...`patch ${PEERS} -p`.split(" "), JSON.stringify({ data: { peers } })]);
    const row = (range: string) => `${range} ${h3.address} 02:00:00:00:00:01 ${h3.address} 1500 0\n`;
    await h2.run("systemd-run -q --unit route-log sh -c 'ip monitor route >/root/routes.log'");
    for (const damaged of [
      "",
      list + "\n" + row("0.0.0.0/0"),
      list + "\n" + row("10.244.300.0/24"),
      `${row("10.244.201.0/24")}$(touch /root/ran)\n`,
    ])
      await publish(damaged);
    await lab.kube.do(`delete ${PEERS}`);
    // Events come in order, so the node has seen all of those once it has this one.
    const data = { peers: `${list}\n${row("10.244.200.0/24")}` };
    await lab.kube.apply({
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: "pulumi-kubeadm-peers", namespace: "kube-system" },
      data,
    });
    await eventually("the added route", async () => (await routesOf(h2)).includes("10.244.200.0/24"));
    expect(await h2.run("systemctl stop route-log; cat /root/routes.log; ls /root")).not.to.match(
      /Deleted 10\.244|default|\.201\.|^ran$/m,
    );
    const plan = (await lab.stack.preview("--refresh")).flatMap(({ plan }) => plan);
    expect(plan).to.include("fix: the ConfigMap pulumi-kubeadm-peers differs");
    await lab.up({}, "--refresh");
    expect(await routesOf(h2)).to.equal(before);
  });

  it("come back at a boot while the API is away", async () => {
    const before = await routesOf(h2);
    await h1.disconnect();
    await h2.reboot();
    await h2.booted();
    await eventually("the routes", async () => (await routesOf(h2)) === before);
    await h1.reconnect();
  });

  it("are set over SSH on a node that does not follow", async () => {
    await h2.run("systemctl stop pulumi-kubeadm-routes");
    await lab.up({ workers: { w: h2, x: h3 } });
    expect(await routesOf(h2)).to.include(`via ${h3.address}`);
  });

  it("come with a smaller MTU everywhere, for as long as a node has a narrower link", async () => {
    const mtu = () => h2.run("grep -o '\"mtu\": [0-9]*' /etc/cni/net.d/*");
    await h4.run("ip link set eth0 mtu 1400");
    await lab.up({ workers: { w: h2, x: h3, y: h4 } });
    expect(await mtu()).to.equal('"mtu": 1400');
    await lab.up({ workers: { w: h2, x: h3 } });
    expect(await mtu()).to.equal('"mtu": 1500');
    await lab.expectSettled("--refresh");
  });

  it("are checked without curl, where sshd forwards", async () => {
    await h1.write("/usr/local/bin/curl", '#!/bin/sh\necho "$*" >>/root/curl.log\nexec /usr/bin/curl "$@"\n', "755");
    await lab.expectSettled("--refresh");
    expect(await h1.run("cat /root/curl.log")).not.to.include("admin.pem");
  });
});
