import { expect } from "chai";
import { h1, h2, h3 } from "../../lab/host";
import { labSettings, privateKey } from "../../lab/lab";
import { BUSYBOX_IMAGE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { expectMarker, writeMarker } from "../../support/marker";
import { commandLine, ETCDCTL, scenario } from "../../support/scenario";

scenario("a green run means a healthy cluster, and errors tell the truth", { hosts: 3 }, (lab) => {
  const cluster = { ssh: { privateKey: { env: "LAB_KEY" } }, timeouts: { retry: "90s" } };
  const base = { cluster, controlPlanes: { cp: h1 }, workers: { a: h2, b: h3 }, cni: {} };
  const alarms = () => h1.run(`${ETCDCTL} alarm list`);
  const withQuota = (bytes: number) => ({
    cluster: { ...cluster, etcd: { extraArgs: [`--quota-backend-bytes=${bytes}`] } },
  });

  before(async () => {
    lab.stack.env.LAB_KEY = privateKey();
    await lab.up(base);
    await writeMarker(lab.kube);
  });
  beforeEach(() => {
    lab.stack.env.LAB_KEY = privateKey();
    lab.edit(base);
  });

  it("fails `up --refresh` when the key's variable is unset", async () => {
    delete lab.stack.env.LAB_KEY;
    expect(await lab.stack.failedUp("--refresh")).to.include("LAB_KEY is empty");
  });

  it("fails it when a worker refuses the key, and goes on once the program has one that works", async () => {
    const keys = "/home/ops/.ssh/authorized_keys";
    await h3.run(`cp ${keys} /root/keys; ssh-keygen -q -t ed25519 -N '' -f /root/new; cat /root/new.pub >${keys}`);
    try {
      expect(await lab.stack.failedUp("--refresh")).to.match(/b \(.*cannot log in as ops/);
      const rotated = { host: h3, ssh: { privateKey: `${await h3.run("cat /root/new")}\n` } };
      await lab.up({ workers: { a: h2, b: rotated } }, "--refresh");
    } finally {
      await h3.run(`cat /root/keys >>${keys}`);
    }
    await lab.up(base);
    await lab.expectSettled("--refresh");
  });

  it("fails it when no control plane can be reached, and only warns of a dead worker", async () => {
    await h1.run("systemctl stop ssh");
    const output = await lab.stack.failedUp("--refresh").finally(() => h1.run("systemctl start ssh"));
    expect(output).to.include("none of its control planes can be reached");
    await h3.disconnect();
    expect(await lab.stack.up("--refresh").finally(() => h3.reconnect())).to.match(/warning: .*b \(/);
  });

  it("takes bind-address 0.0.0.0 on the scheduler and the controller manager", async () => {
    const open = { extraArgs: { "bind-address": "0.0.0.0" } };
    await lab.up({ cluster: { ...cluster, scheduler: open, controllerManager: open } });
    expect(await commandLine(h1, "kube-scheduler")).to.include("--bind-address=0.0.0.0");
    await lab.up(base);
  });

  it("does not succeed while a component is down", async () => {
    const file = "/etc/kubernetes/scheduler.conf";
    await h1.run(`cp ${file} /root/; sed -i 's/^kind: .*/kind: [/' ${file}; pkill -x kube-scheduler`);
    const output = await lab.stack.failedUp("--refresh").finally(() => h1.run(`cp /root/scheduler.conf ${file}`));
    expect(output).to.match(/cp \(.*kube-scheduler is down[^]*scheduler\.conf/);
    await lab.up();
  });

  it("names a dead admission webhook, and not the control planes", async () => {
    const webhook = {
      name: "dead.example.com",
      clientConfig: { url: "https://127.0.0.1:9/" },
      rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["UPDATE"], resources: ["nodes"] }],
      sideEffects: "None",
      admissionReviewVersions: ["v1"],
    };
    const kind = "ValidatingWebhookConfiguration";
    const apiVersion = "admissionregistration.k8s.io/v1";
    await lab.kube.apply({ apiVersion, kind, metadata: { name: "dead" }, webhooks: [webhook] });
    const output = await lab
      .failedUp({ workers: { a: { host: h2, labels: { new: "yes" } }, b: h3 } })
      .finally(() => lab.kube.do(`delete ${kind} dead`));
    expect(output)
      .to.match(/the API refused.*dead\.example\.com/)
      .and.not.include("Bring the control planes back");
  });

  it("names a full disk", async () => {
    await h2.run("mkdir /srv/small; mount -t tmpfs -o size=16k small /srv/small; head -c 16k /dev/zero >/srv/small/x");
    const files = { "/srv/small/file": { content: "text" } };
    expect(await lab.failedUp({ workers: { a: { host: h2, files }, b: h3 } })).to.include("/srv/small is full");
  });

  it("restarts containerd on one worker at a time", async () => {
    for (const host of [h2, h3]) {
      await host.write(
        "/etc/systemd/system/containerd.service.d/slow.conf",
        "[Service]\nExecStartPre=/bin/sh -c 'date +%%s%%N >/root/span; sleep 3; date +%%s%%N >>/root/span'\n",
      );
      await host.run("systemctl daemon-reload");
    }
    const containerdConfig = `${labSettings().install.containerdConfig}max_container_log_line_size = 20000\n`;
    base.cluster = Object.assign(cluster, { install: { containerdConfig } });
    await lab.up(base);
    const spans = await Promise.all([h2, h3].map(async (host) => (await host.run("cat /root/span")).split("\n")));
    const [first, second] = spans.sort();
    expect(Number(first![1])).to.be.below(Number(second![0]));
  });

  async function setQuotaByHand(bytes: number) {
    const flag = `--quota-backend-bytes=${bytes}`;
    await h1.run(`sed -i 's/--quota-backend-bytes=[0-9]*/${flag}/' /etc/kubernetes/manifests/etcd.yaml`);
    await eventually("etcd to take its quota", () =>
      h1.succeeds(`pgrep -ax etcd | grep -qe ${flag} && ${ETCDCTL} member list`),
    );
  }

  it("refuses a quota that etcd's data has passed, by the alarm's name", async () => {
    expect(await lab.failedUp(withQuota(500_000))).to.include("NOSPACE");
    expect([await alarms(), (await commandLine(h1, "etcd")).join()].join()).not.to.match(/NOSPACE|quota/);
    await lab.expectSettled();
  });

  it("names the alarm of a full etcd, and clears it once there is room", async () => {
    await lab.up(withQuota(16 * 2 ** 20));
    // The data itself must pass the quota, or defragmenting would make room.
    await setQuotaByHand(64 * 2 ** 20);
    await h1.run(`for try in $(seq 20); do head -c 1M /dev/urandom | ${ETCDCTL} put ballast$try; done`);
    await setQuotaByHand(16 * 2 ** 20);
    await h1.run(`${ETCDCTL} put ballast more || true`);
    expect(await alarms()).to.include("NOSPACE");
    expect(await lab.stack.failedUp("--refresh")).to.match(/NOSPACE[^]*quota-backend-bytes/);
    await lab.up(base);
    expect(await alarms()).to.equal("");
    await writeMarker(lab.kube, "after");
    await expectMarker(lab.kube);
  });

  it("names the fault of a manifest that the server cannot parse", async () => {
    await lab.up({ cni: false });
    const labels = { app: "number" };
    const env = [{ name: "NUMBER", value: 1 }];
    const template = { metadata: { labels }, spec: { containers: [{ name: "main", image: BUSYBOX_IMAGE, env }] } };
    const spec = { selector: { matchLabels: labels }, template };
    const manifest = JSON.stringify({ apiVersion: "apps/v1", kind: "DaemonSet", metadata: { name: "number" }, spec });
    await eventually("the API", () => lab.kube.nodes());
    expect(await lab.failedUp({ cni: { plugin: "manifest", manifests: [manifest] } }))
      .to.match(/the API refused[^]*expected string/)
      .and.not.match(/Bring the control planes back|waiting to reach the API/);
  });
});
