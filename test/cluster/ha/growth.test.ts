import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "chai";
import { h1, h2, h3, h4 } from "../../lab/host";
import { labSettings } from "../../lab/lab";
import { on } from "../../support/kube";
import { code } from "../../support/program";
import { etcdMembers, ETCDCTL, leftovers, scenario } from "../../support/scenario";

scenario("control planes that come and go", { hosts: 4 }, (lab) => {
  let id: string;
  const expectSameCluster = async () => {
    expect((await lab.stack.outputs()).id).to.equal(id);
    expect(await lab.kube.do("get configmap marker -o jsonpath={.data.kept}")).to.equal("yes");
  };

  it("starts as 1 + 1", async () => {
    // Stands for a Kubernetes provider: it is replaced whenever the kubeconfig is unknown or changes.
    const after = `new pulumi.dynamic.Resource({ create: async () => ({ id: "1", outs: {} }) }, "consumer", { kubeconfig: cluster.kubeconfig });`;
    await lab.up({ controlPlanes: { a: h1 }, workers: { w: h4 }, after });
    id = (await lab.stack.outputs()).id!;
    await lab.kube.do("create configmap marker --from-literal=kept=yes");
    await lab.kube.serve("web", on(h4));
  });

  it("warns of an even count, and keeps the kubeconfig known in the preview", async () => {
    const { output } = await lab.edit({ controlPlanes: { a: h1, b: h2 } }).run("preview");
    expect(output)
      .to.include("has 2 control planes")
      .and.not.match(/^ *[-+~].*(consumer|Kubeconfig)/m);
  });

  it("leaves no learner behind a join that fails", async () => {
    // Connections open and carry nothing, so the new member starts and can never catch up.
    const hooks = {
      beforeJoin: {
        block: {
          run: "for chain in INPUT OUTPUT; do iptables -A $chain -p tcp --dport 2380 --tcp-flags PSH PSH -j DROP; done",
        },
      },
    };
    const output = await lab.failedUp({
      cluster: { timeouts: { command: "45s" } },
      controlPlanes: { a: h1, b: { host: h2, hooks } },
    });
    expect(output)
      .to.match(/b \(.*cannot join the cluster/)
      .and.include("remove the etcd member")
      .and.not.match(/^\s+at /m);
    expect(await etcdMembers(h1)).to.deep.equal(["h1"]);
    await h2.run("iptables -F INPUT; iptables -F OUTPUT");
  });

  it("grows to 3, finishing the half-made node after a refresh, and keeps open connections", async () => {
    const credential = "--cacert /etc/kubernetes/pki/ca.crt --cert /var/lib/kubelet/pki/kubelet-client-current.pem";
    await h4.run(
      `systemd-run -q --unit watcher curl -fsS ${credential} 'https://127.0.0.1:6444/api/v1/services?watch=true'`,
    );
    await lab.up({ controlPlanes: { a: h1, b: h2, c: h3 } }, "--refresh");
    expect(await etcdMembers(h3)).to.deep.equal(["h1", "h2", "h3"]);
    expect(await h4.run("systemctl is-active watcher")).to.equal("active");
    await lab.expectSettled("--refresh");
  });

  it("keeps quorum although a restart of containerd ends the pods", async () => {
    const hosts = [h1, h2, h3];
    const dropIn = "/run/systemd/system/containerd.service.d";
    for (const host of hosts)
      await host.run(
        `mkdir -p ${dropIn}; printf '[Service]\\nKillMode=mixed\\n' >${dropIn}/kill.conf; systemctl daemon-reload`,
      );
    const containerdConfig = `${labSettings().install.containerdConfig}max_container_log_line_size = 20000\n`;
    let isOver = false;
    const up = lab.up(lab.withCluster({ install: { containerdConfig } })).finally(() => (isOver = true));
    const fewestMembers = async () => {
      let fewest = 3;
      for (; !isOver; await sleep(250)) {
        const running = await Promise.all(hosts.map((host) => host.succeeds("pgrep -x etcd")));
        fewest = Math.min(fewest, running.filter(Boolean).length);
      }
      return fewest;
    };
    const [output, fewest] = await Promise.all([up, fewestMembers()]);
    expect(fewest).to.equal(2);
    expect(output).to.match(/c \(.*its pods did not run on through the restart of containerd/);
    for (const host of hosts) await host.run(`rm -r ${dropIn}; systemctl daemon-reload`);
  });

  it("notices a control plane that etcd has dropped, and joins it again", async () => {
    await h1.run(`${ETCDCTL} member remove $(${ETCDCTL} member list | grep ' h2,' | cut -d, -f1)`);
    await lab.up({}, "--refresh");
    expect(await etcdMembers(h2)).to.deep.equal(["h1", "h2", "h3"]);
  });

  it("shrinks to 1, on a machine that did not run init, moving etcd's leadership first", async () => {
    const endpoints = [h1, h2, h3].map(({ address }) => `https://${address}:2379`).join();
    await h1.run(
      `${ETCDCTL} --endpoints ${endpoints} move-leader $(${ETCDCTL} member list | grep ' h1,' | cut -d, -f1)`,
    );
    const handOvers = async () =>
      (await h3.run("cat /var/log/pods/*etcd*/etcd/*.log")).split("received MsgTimeoutNow").length;
    const before = await handOvers();
    await lab.up({ controlPlanes: { c: h3 } });
    expect(await etcdMembers(h3)).to.deep.equal(["h3"]);
    expect(await handOvers()).to.be.above(before);
    expect(await lab.kube.readiness()).to.deep.equal({ h3: true, h4: true });
    for (const host of [h1, h2]) expect(await leftovers(host), host.name).to.equal("");
    await expectSameCluster();
    await lab.expectSettled("--refresh");
  });

  it("replaces its only control plane", async () => {
    await lab.up({ controlPlanes: { c: h2 } });
    expect(await etcdMembers(h2)).to.deep.equal(["h2"]);
    await h2.run(`${ETCDCTL} endpoint health`);
    await expectSameCluster();
    expect(await lab.kube.fetch("web", h2)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("refuses to lose the last control plane to a VM that is deleted before it is replaced", async () => {
    const vm = (image: string) =>
      `const vm = new pulumi.dynamic.Resource({ create: async (i) => ({ id: i.image, outs: i }), diff: async (_, o, n) => ({ changes: o.image !== n.image, replaces: o.image !== n.image ? ["image"] : [], deleteBeforeReplace: true }) }, "vm", { image: "${image}" });`;
    await lab.up({ before: vm("old"), controlPlanes: { c: { host: h2, instanceId: code("vm.id") } } });
    expect(await lab.failedUp({ before: vm("new") })).to.match(/c \(.*cannot be removed: no other control plane/);
    await lab.up();
    await expectSameCluster();
  });

  it("never starts a second cluster in place of one that is down", async () => {
    await h2.kill();
    expect(await lab.failedUp({ controlPlanes: { c: h1 } })).to.include(
      "a new cluster is never started in their place",
    );
    expect(await h1.succeeds("test -e /etc/kubernetes/pki/ca.crt")).to.equal(false);
  });
});
