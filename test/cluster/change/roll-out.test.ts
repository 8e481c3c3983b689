// The pace of a roll-out: workloads, chosen pods, holds, zones and the window.
import { expect } from "chai";
import { unique } from "../../../provider/config/values/objects";
import { h1, h2, h3, h4, LabHost } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { BUSYBOX_IMAGE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { answerTo, savedKubeconfig } from "../../support/kube";
import { poolNodes } from "../../support/program";
import { leftovers, restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";
import { underLoad } from "../../support/under-load";

const MINUTE = 60_000;
const timeAt = (ms: number) => new Date(ms).toISOString().slice(11, 16);

/** A pod with no controller, which ends once `until` succeeds. The node's /root is its /host. */
const podOn = (host: LabHost, name: string, until = "false") => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name, labels: { app: name } },
  spec: {
    nodeName: host.name,
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 1,
    containers: [
      {
        name,
        image: BUSYBOX_IMAGE,
        command: ["sh", "-c", `until ${until}; do sleep 1; done`],
        volumeMounts: [{ name: "host", mountPath: "/host" }],
      },
    ],
    volumes: [{ name: "host", hostPath: { path: "/root" } }],
  },
});

scenario("a roll-out over three workers", { hosts: 4 }, (lab) => {
  const WORKERS = [h2, h3, h4];
  const pool = (more: object, hosts = WORKERS) => ({ pools: { web: { nodes: poolNodes(...hosts), ...more } } });

  before(() => lab.up({ controlPlanes: { a: h1 }, ...pool({}) }));

  it("keeps two slow replicas with no budget serving, through every worker's maintenance and a kill", async () => {
    const apart = { labelSelector: { matchLabels: { app: "web" } }, topologyKey: "kubernetes.io/hostname" };
    const affinity = { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [apart] } };
    await lab.kube.serve("web", { replicas: 2, affinity, startSeconds: 40 });
    await underLoad(lab, async () => {
      await lab.killUp(
        pool({ maintenance: { id: "1", run: "touch /root/patched" } }),
        /wait for workloads: Deployment default\/web/,
      );
      await lab.up();
    });
    for (const host of WORKERS) expect(await host.succeeds("test -e /root/patched"), host.name).to.equal(true);
    expect(await lab.kube.do("get deployment web -o jsonpath={.status.availableReplicas}")).to.equal("2");
    expect(await lab.kube.do("get nodes -o json")).not.to.include('"pulumi-kubeadm/disturbed":');
    await lab.kube.do("delete deployment web");
  });

  it("is not held up by a broken workload, and drains and reboots only the machine that asks for it", async () => {
    await lab.kube.do(`create deployment broken --replicas=3 --image ${BUSYBOX_IMAGE} -- false`);
    await h3.run("touch /run/reboot-required");
    const firmwares = WORKERS.map((host) => host.keepPowered());
    const output = await lab.up(pool({ maintenance: { id: "2", reboot: "ifNeeded" } }));
    expect(await Promise.all(firmwares.map((stop) => stop()))).to.deep.equal([0, 1, 0]);
    expect(unique(output.match(/web-h\d(?=: drain)/g) ?? [])).to.deep.equal(["web-h3"]);
    await lab.expectSettled("--refresh");
    await lab.kube.do("delete deployment broken");
  });

  it("skips, lets finish and evicts last the pods that the selectors choose", async () => {
    const pods = [podOn(h2, "stays"), podOn(h2, "job", "[ -e /host/done ]"), podOn(h2, "storage"), podOn(h2, "plain")];
    await lab.kube.apply(...pods);
    for (const { metadata } of pods) await lab.kube.awaitPods(metadata.name, 1);
    const drain = { force: true, skip: ["app=stays"], letFinish: ["app in (job, other)"], last: ["app==storage"] };
    const nodes = { ...poolNodes(...WORKERS), h2: { host: h2.address, drain, maintenance: { id: "3" } } };
    const left = async () =>
      (await lab.kube.pods("--field-selector spec.nodeName=h2")).flatMap(({ metadata, status }) =>
        metadata.deletionTimestamp ? [] : `${metadata.name} ${status.phase}`,
      );
    const run = lab.edit(pool({ nodes })).start(...UP);
    await run.printed(/drain: default\/job has not finished/);
    expect(await left()).to.have.members(["job Running", "stays Running", "storage Running"]);
    await h2.run("touch /root/done");
    expect((await run.finished).code).to.equal(0);
    expect(await left()).to.have.members(["job Succeeded", "stays Running"]);
  });

  it("holds a removal at each stage, until the other controller lets go", async () => {
    const [beforeDrain, beforeReset] = ["drain", "reset"].map((stage) => `before-${stage}.hold.pulumi-kubeadm/storage`);
    await lab.kube.do(`annotate node h4 ${beforeDrain}=rook ${beforeReset}=rook`);
    const run = lab.edit(pool({}, [h2, h3])).start(...UP);
    const reaches = (stage: string) =>
      eventually(stage, async () => {
        const node = await lab.kube.node("h4");
        return node.metadata.annotations?.["pulumi-kubeadm/removing"] === stage && node;
      });
    expect((await reaches("beforeDrain")).spec.unschedulable).to.equal(undefined);
    await lab.kube.do(`annotate node h4 ${beforeDrain}-`);
    expect((await reaches("beforeReset")).spec.unschedulable).to.equal(true);
    await lab.kube.do(`annotate node h4 ${beforeReset}-`);
    expect((await run.finished).code).to.equal(0);
    expect(await leftovers(h4)).to.equal("");
  });
});

scenario("six workers in three zones", { hosts: 7 }, (lab) => {
  const WORKERS = [2, 3, 4, 5, 6, 7].map((number) => new LabHost(number));
  const zoneOf = (index: number) => "abc"[index % 3]!;
  const nodes = Object.fromEntries(
    WORKERS.map(({ name, address }, index) => [name, { host: address, zone: zoneOf(index) }]),
  );
  const stamp = (file: string) => ({ note: { run: `date +%s.%N >/root/${file}` } });
  const pool = (more = {}) => ({
    pools: {
      web: { nodes, maxUnavailable: 3, hooks: { beforeDrain: stamp("out"), beforeUncordon: stamp("back") }, ...more },
    },
  });

  /** When each worker that has been maintained was out of service. */
  async function outages() {
    const printed = await Promise.all(WORKERS.map((host) => host.run("cat /root/out /root/back 2>/dev/null || true")));
    return printed.flatMap((text, index) => {
      const [from, to] = text.split("\n").map(Number);
      return text ? { zone: zoneOf(index), from: from!, to: to! } : [];
    });
  }

  it("stop between nodes when the window closes, in a run that is green and says what waits", async () => {
    await lab.up({ controlPlanes: { a: h1 }, ...pool() });
    expect((await lab.kube.node("h3")).metadata.labels).to.include({ "topology.kubernetes.io/zone": "b" });
    const closesAt = Math.ceil(Date.now() / MINUTE + 1) * MINUTE;
    const window = { from: timeAt(closesAt - 60 * MINUTE), to: timeAt(closesAt) };
    // The first zone's maintenance lasts until the window has closed.
    const maintenance = { id: "1", run: `until [ $(date +%s) -gt ${closesAt / 1000} ]; do sleep 1; done` };
    const output = await lab.up({ cluster: { window }, ...pool({ maintenance }) });
    expect(output.match(/warning: This waits for the window, .* Left to do: drain/g)).to.have.length.at.least(4);
    const done = await outages();
    expect(done.map(({ zone }) => zone)).to.deep.equal([done[0]!.zone, done[0]!.zone]);
    expect((await lab.kube.nodes()).filter(({ spec }) => spec.unschedulable)).to.deep.equal([]);
  });

  it("stay as they are outside it, while a stopped kubelet is still started", async () => {
    expect((await lab.stack.summary()).join(" ")).to.include("The window is closed.");
    const before = await outages();
    await h2.run("systemctl stop kubelet");
    await lab.up({}, "--refresh");
    expect(await h2.succeeds("systemctl is-active kubelet")).to.equal(true);
    expect(await outages()).to.deep.equal(before);
  });

  it("go on in the next window, and never have two zones out together", async () => {
    await lab.up({ cluster: { window: { from: timeAt(Date.now() - MINUTE), to: timeAt(Date.now() + 60 * MINUTE) } } });
    const all = await outages();
    expect(all).to.have.length(6);
    const overlapping = all.flatMap((one) =>
      all
        .filter((other) => other !== one && one.from < other.to && other.from < one.to)
        .map((other) => [one.zone, other.zone]),
    );
    expect(overlapping).not.to.deep.equal([]);
    expect(overlapping.filter(([one, other]) => one !== other)).to.deep.equal([]);
    await lab.expectSettled("--refresh");
  });
});

scenario("an upgrade outside the window", { hosts: 4, versions: [PREVIOUS_KUBERNETES, KUBERNETES] }, (lab) => {
  const HOSTS = [h1, h2, h3];
  const kubelets = () => lab.kube.do("get nodes -o jsonpath={..kubeletVersion}");
  const upgrade = (from: number) => ({
    cluster: {
      version: KUBERNETES,
      window: { from: timeAt(Date.now() + from * MINUTE), to: timeAt(Date.now() + (from + 120) * MINUTE) },
      nodeDefaults: { rollout: { pause: "2s" } },
      rotate: { kubeconfig: "leaked" },
    },
    workers: { a: h2, b: h3, c: h4 },
  });

  it("waits in green runs, with the node that it adds, while a leaked kubeconfig is revoked at once", async () => {
    await lab.up({ cluster: { version: PREVIOUS_KUBERNETES }, controlPlanes: { cp: h1 }, workers: { a: h2, b: h3 } });
    const leaked = await savedKubeconfig(lab.stack);
    for (const args of [[], ["--refresh"]]) {
      let output = "";
      expect(await restartedBy(HOSTS, async () => (output = await lab.up(upgrade(120), ...args)))).to.deep.equal({});
      expect(output).to.match(/waits for the window.*upgrade the control planes/);
    }
    expect(await kubelets()).to.equal(`v${PREVIOUS_KUBERNETES} v${PREVIOUS_KUBERNETES} v${PREVIOUS_KUBERNETES}`);
    expect(await answerTo(leaked, "get nodes")).to.include("Forbidden");
    expect((await cliIn(lab.stack, "status")).output)
      .to.include("wait for the window")
      .and.include(": healthy");
  });

  it("goes on in the window, with a pause between workers", async () => {
    expect(await lab.up(upgrade(-1))).to.match(/\b[ab]: pause for 2s/);
    expect(await kubelets()).to.equal(Array(4).fill(`v${KUBERNETES}`).join(" "));
    expect(await lab.kube.readiness()).to.deep.equal({ h1: true, h2: true, h3: true, h4: true });
    await lab.expectSettled("--refresh");
  });
});
