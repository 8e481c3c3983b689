import { expect } from "chai";
import { h1, h2, h3, h4, type LabHost } from "../lab/host";
import { privateKey } from "../lab/lab";
import { eventually } from "../lab/wait";
import { Kube, on } from "../support/kube";
import { code } from "../support/program";
import { leftovers, runningProcesses, scenario, sshLogins } from "../support/scenario";
import { UP } from "../support/stack";

const AWKWARD = `it's "$(touch /pwned)" %h \\n on`;
/** All that kubeadm asks of systemd-resolved. */
const AS_IF_RESOLVED = `install -D -m 644 /etc/resolv.conf /run/systemd/resolve/resolv.conf
  systemd-run -q --unit systemd-resolved sleep inf`;

scenario("a cluster from bare hosts", { hosts: 4 }, (lab) => {
  const cp = { host: h1, hostAliases: { "registry.internal": "192.0.2.7" } };
  const w1 = {
    host: h2,
    labels: { tier: "web", "node-role.kubernetes.io/worker": "" },
    annotations: { note: AWKWARD },
    kubelet: { maxPods: 57 },
    kubeletExtraArgs: { v: "1", "provider-id": AWKWARD },
    hooks: {
      afterJoin: {
        note: { run: 'printf %s "$TOKEN" >/root/token', env: { TOKEN: code('pulumi.secret("hook-s3cret")') } },
      },
    },
  };

  it("is built by one `up`, although its SSH connection is cut during init", async () => {
    await h1.run(AS_IF_RESOLVED);
    const cluster = { certSANs: ["api.example.com"], apiServer: { extraArgs: ["--audit-log-maxage=30"] } };
    const run = lab.edit({ cluster, controlPlanes: { cp }, workers: { w1, w2: h3 } }).start(...UP);
    await run.printed(/kubeadm init/);
    await eventually("init to run", () => h1.succeeds("test -e /etc/kubernetes/pki/ca.crt"));
    await h1.dropSshSessions();
    const { code: status, output } = await run.finished;
    expect(status, output).to.equal(0);
    expect(output).to.match(/WorkerNode w1 .*kubeadm join/);
    expect(await h1.run("journalctl -o cat | grep -c '^Started.*job-init'")).to.equal("1");
    lab.kube = await Kube.of(lab.stack);
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true });
  });

  it("carries traffic between nodes, through DNS and a Service", async () => {
    await lab.kube.serve("web", on(h2));
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
  });

  it("gives systemd-resolved's resolvConf only to the machine that runs it", async () => {
    const uses = (host: LabHost) => host.succeeds("grep -q /run/systemd/resolve/ /var/lib/kubelet/config.yaml");
    expect(await Promise.all([h1, h2].map(uses))).to.deep.equal([true, false]);
  });

  it("has the settings that the program gave, with text kept as text", async () => {
    const { metadata, spec } = await lab.kube.get<{ metadata: Record<string, object>; spec: object }>("node h2");
    expect(metadata.labels).to.include(w1.labels);
    expect(metadata.annotations).to.include({ note: AWKWARD });
    expect(spec).to.include({ providerID: AWKWARD });
    expect(await lab.kube.do("get node h2 -o jsonpath={.status.capacity.pods}")).to.equal("57");
    expect(await lab.kube.do("get node h3 -o jsonpath={.status.capacity.pods}")).to.equal("110");
    expect(await h2.run("cat /root/token; ! test -e /pwned")).to.equal("hook-s3cret");
    expect(await h1.run("getent hosts registry.internal")).to.match(/^192\.0\.2\.7/);
    expect(await h1.run("tr '\\0' ' ' </proc/$(pgrep kube-apiserver)/cmdline")).to.include("--audit-log-maxage=30");
    await lab.kube.do("get --raw /version --tls-server-name api.example.com");
    expect((await lab.kube.node("h1")).spec.taints).to.deep.equal([
      { key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" },
    ]);
  });

  it("previews without SSH, and changes nothing on a second `up`, with or without a refresh", async () => {
    const logins = await sshLogins(h1);
    await lab.expectSettled();
    expect(await sshLogins(h1)).to.equal(logins);
    const ofWorker = await sshLogins(h2);
    await lab.stack.up("--expect-no-changes");
    expect(await sshLogins(h2)).to.equal(ofWorker);
    expect(await lab.stack.up("--refresh", "--expect-no-changes")).not.to.match(/Left as it was/);
    expect(await sshLogins(h1)).to.be.greaterThan(logins);
  });

  it("keeps keys, tokens and library code out of the state", async () => {
    const state = await lab.stack.exported();
    const clientKey = /client-key-data: (\S+)/.exec((await lab.stack.outputs()).kubeconfig!)![1]!;
    for (const secret of [privateKey().split("\n")[1]!, "PRIVATE KEY", clientKey.slice(60, 120), "hook-s3cret"])
      expect(state).not.to.include(secret);
    expect(state).not.to.match(/\b[a-z0-9]{6}\.[a-z0-9]{16}\b/);
    for (const { inputs } of await lab.stack.resources())
      expect(inputs.__provider).to.match(/^exports\.handler = .{100,160};$/);
  });

  it("adds a worker and changes a label without touching what runs", async () => {
    await lab.kube.do("label node h2 theirs=kept");
    const before = await Promise.all([h1, h2, h3].map(runningProcesses));
    const workers = {
      w1: { ...w1, labels: { tier: "api" }, taints: [{ key: "soft", effect: "PreferNoSchedule" }] },
      w2: h3,
      w3: h4,
    };
    expect(await lab.edit({ workers }).changes()).to.deep.equal([
      "create Host w3",
      "create WorkerNode w3",
      "update CniConfig pods",
      "update WorkerNode w1",
    ]);
    await lab.up();
    expect(await Promise.all([h1, h2, h3].map(runningProcesses))).to.deep.equal(before);
    const { metadata, spec } = await lab.kube.node("h2");
    expect(metadata.labels)
      .to.include({ tier: "api", theirs: "kept" })
      .and.not.have.property("node-role.kubernetes.io/worker");
    expect(spec.taints).to.deep.equal([{ key: "soft", effect: "PreferNoSchedule" }]);
    expect(await lab.kube.fetch("web", h4)).to.equal("hello");
  });

  it("brings pod traffic back by itself after a worker's reboot", async () => {
    await h2.reboot();
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
  });

  it("removes a worker, and the routes to it", async () => {
    const range = (await lab.kube.node("h4")).spec.podCIDR!;
    expect(await h3.run("ip route")).to.include(range);
    await lab.up({ workers: { w1, w2: h3 } });
    expect(await lab.kube.readiness()).to.have.keys("h1", "h2", "h3");
    expect(await h3.run("ip route; ip neigh")).not.to.include(range.split("/")[0]);
    expect(await leftovers(h4)).to.equal("");
    await lab.expectSettled("--refresh");
  });

  it("refuses at preview to change the pod subnet", async () => {
    const output = await lab.refused(lab.withCluster({ networking: { podSubnet: "10.50.0.0/16" } }));
    expect(output).to.match(/networking\.podSubnet cannot change.*build a new cluster/);
  });

  it("leaves clean machines when destroyed, and never deletes across a mount", async () => {
    await h2.run(`mkdir -p /srv/data /var/srv /var/lib/kubelet/{'pods/x/my volume',disk}; echo precious | tee /srv/data/file >/var/srv/file
      mount --bind /srv/data '/var/lib/kubelet/pods/x/my volume'; mount --bind /var/srv /var/lib/kubelet/disk`);
    expect(await lab.stack.destroy()).not.to.match(/drain/);
    expect(await h2.run("cat /srv/data/file /var/lib/kubelet/disk/file; umount /var/lib/kubelet/disk")).to.equal(
      "precious\nprecious",
    );
    for (const host of [h1, h2, h3]) expect(await leftovers(host), host.name).to.equal("");
    expect(await h1.run("cat /etc/hosts")).not.to.include("registry.internal");
  });

  it("builds again on the same hosts, with other roles, another pod subnet and direct routes", async () => {
    await lab.up({
      cluster: { networking: { podSubnet: "10.50.0.0/16" } },
      controlPlanes: { cp: h2 },
      workers: { w1: h1, w2: h3 },
      cni: { mode: "direct" },
    });
    await lab.kube.serve("web", on(h1));
    expect(await lab.kube.do("get pods -l app=web -o jsonpath={.items[0].status.podIP}")).to.match(/^10\.50\./);
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
    expect(await h3.run("ip route")).to.include(`via ${h1.address} dev eth0`);
  });

  it("runs pods on its control plane once the workers have gone", async () => {
    await lab.kube.do("delete deployment web");
    await lab.up({ workers: {} });
    await lab.kube.serve("alone");
    expect(await lab.kube.fetch("alone", h2)).to.equal("hello");
  });
});
