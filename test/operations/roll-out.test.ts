// The pace of a roll-out, and the window.
import { expect } from "chai";
import { type Bag, entryOf, omit } from "../../provider/config/values/objects";
import { runSlowWorkload } from "../fake/kubernetes";
import { FakeStack } from "../fake/stack";
import { encryptedWith } from "../support/encryption";
import { a, b, program, refusal, runningCluster, small, w } from "./support";

const MINUTE = 60_000;
const workers = { u: { host: "h3" }, w, x: { host: "h5" } };
const three = (nodeDefaults: Bag = {}, cluster: Bag = {}) => small({ workers, cluster: { nodeDefaults, ...cluster } });
const maintenance = { id: "1" };
const evictions = (events: string[]) => events.filter((event) => event.endsWith("evict"));

describe("a roll-out", () => {
  async function withSlowWorkload(startMs = MINUTE) {
    const stack = await runningCluster(three());
    runSlowWorkload(stack.world, startMs);
    return stack;
  }
  const gapsOf = ({ world: { restartsAt = [] } }: FakeStack) =>
    restartsAt.slice(1).map((time, index) => time - restartsAt[index]!);

  it("drains a node only once the last one's pods are back, wherever it was killed", async () => {
    const stack = await withSlowWorkload();
    const killed = new Map<string, FakeStack>();
    stack.faults.killsAfter = () => !entryOf(killed, JSON.stringify([...stack.world.objects]), () => stack.clone());
    await stack.up(three({ maintenance }));
    for (const one of [stack, ...killed.values()]) {
      // The order of the program does not decide which worker Pulumi takes first.
      await one
        .up({ ...three({ maintenance }), workers: Object.fromEntries(Object.entries(workers).reverse()) })
        .catch(() => one.up(three({ maintenance })));
      expect(gapsOf(one)).to.have.length(2);
      expect(Math.min(...gapsOf(one))).to.be.at.least(MINUTE);
      expect(JSON.stringify([...one.world.objects])).not.to.include("disturbed");
    }
  });

  it("stops, in each run, while a workload does not recover, and goes on when told not to wait", async () => {
    const stack = await withSlowWorkload(Infinity);
    const drain = { timeout: "5s" };
    const { message, events } = await refusal(stack, () => stack.up(three({ maintenance, drain })));
    expect(message).to.include("StatefulSet default/db has 2 available pods, and had 3");
    expect(events).to.include("h3: uncordon");
    expect(evictions((await refusal(stack, () => stack.up(three({ maintenance, drain })))).events)).to.deep.equal([]);
    expect(
      evictions(await stack.up(three({ maintenance, drain, rollout: { waitForWorkloads: false } }))),
    ).to.have.length(2);
  });

  it("removes a node whose pods do not recover if no node has a pod network, but not while one has", async () => {
    const stack = await withSlowWorkload(Infinity);
    const shrunk = { ...three(), workers: omit(workers, ["x"]) };
    const partly = stack.clone();
    partly.world.withoutPodNetwork = ["h4", "h5"];
    const { message, events } = await refusal(partly, () => partly.up(shrunk));
    expect(message).to.include("have not recovered from the drain of h5");
    expect(events).not.to.include("h5: reset");
    stack.world.withoutPodNetwork = ["h1", "h3", "h4", "h5"];
    expect(await stack.up(shrunk)).to.include("h5: reset");
    expect(stack.warnings.join()).to.include("default/db has 2 available pods, and had 3: no node has a pod network");
  });

  it("does not wait for a replica that was down already", async () => {
    const stack = await withSlowWorkload();
    stack.world.restartsAt!.push(Infinity);
    expect(evictions(await stack.up(three({ maintenance })))).to.have.length(3);
  });

  it("is not blocked by another zone's node that a kill has left cordoned", async () => {
    const zoned = (id?: string) =>
      small({
        workers: { w: { ...w, zone: "a" }, x: { host: "h5", zone: "b" } },
        cluster: { nodeDefaults: { maxUnavailable: 2, maintenance: id && { id } } },
      });
    const stack = await runningCluster(zoned());
    stack.faults.killsAfter = () => stack.world.events.includes("h5: cordon");
    await refusal(stack, () => stack.up(zoned("1")));
    expect(await stack.up(zoned("2"))).to.include.members(["h4: uncordon", "h5: uncordon"]);
    expect(stack.warnings.join()).to.include("has left h5 cordoned");
  });

  it("pauses between nodes", async () => {
    const stack = await withSlowWorkload(0);
    await stack.up(three({ maintenance, rollout: { pause: "1h" } }));
    expect(gapsOf(stack).map((gap) => Math.floor(gap / MINUTE))).to.deep.equal([60, 60]);
  });

  it("puts a node back as it was if a controller does not let go of its removal", async () => {
    const stack = await runningCluster(three({ drain: { timeout: "5s" } }));
    const annotations = () => stack.world.objects.get("/api/v1/nodes/h5")!.metadata.annotations!;
    annotations()["before-reset.hold.pulumi-kubeadm/ceph"] = "";
    const { message, events } = await refusal(stack, () =>
      stack.up({ ...three({ drain: { timeout: "5s" } }), workers: omit(workers, ["x"]) }),
    );
    expect(message).to.include("still has the annotation before-reset.hold.pulumi-kubeadm/ceph");
    expect(events).to.deep.equal(["h5: cordon", "h5: evict", "h5: uncordon"]);
    expect(annotations()).not.to.have.property("pulumi-kubeadm/removing");
  });
});

describe("a window", () => {
  const timeAt = (ms: number) => new Date(ms).toISOString().slice(11, 16);
  const between = ({ world: { now } }: FakeStack, from: number, to: number) => ({
    from: timeAt(now + from * MINUTE),
    to: timeAt(now + to * MINUTE),
  });
  const closed = (stack: FakeStack) => between(stack, 300, 600);
  const waiting = ({ warnings }: FakeStack) => warnings.filter((text) => text.includes("waits for the window"));

  const edits: Record<string, Bag> = {
    "an upgrade": { version: "1.35.1" },
    "an emulation": { version: "1.35.1", emulate: "1.34" },
    "a flag": { scheduler: { extraArgs: ["--v=2"] } },
    "a kubelet's setting": { nodeDefaults: { kubelet: { maxPods: 50 } } },
    "a maintenance": { nodeDefaults: { maintenance: { id: "1", reboot: true } } },
    "a rotation": { rotate: { serviceAccountKey: "1" } },
    encryption: { encryptSecrets: true },
    "another repository": { install: { imageRepository: "registry.example.com/k8s" } },
  };
  for (const [title, edit] of Object.entries(edits))
    it(`holds ${title} in green runs, does it once it opens, and forgets it after a revert`, async () => {
      const stack = await runningCluster(small());
      const usual = await stack.clone().up(small({ cluster: edit }));
      const edited = small({ cluster: { ...edit, window: closed(stack) } });
      expect((await stack.summary(edited)).join(" ")).to.include("The window is closed.");
      for (let runs = 0; runs < 2; runs++) {
        stack.warnings.length = 0;
        expect(await stack.up(edited)).to.deep.equal([]);
        expect(waiting(stack)).not.to.deep.equal([]);
      }
      expect(await stack.problems()).to.deep.equal([]);
      if (edit.encryptSecrets)
        expect((await refusal(stack, () => stack.preview(small()))).message).to.include("Set encryptSecrets to false");
      const reverted = small({ cluster: edit.encryptSecrets ? { encryptSecrets: false } : {} });
      expect(await stack.clone().up(reverted)).to.deep.equal([]);
      stack.world.now += 360 * MINUTE;
      expect(await stack.up(edited)).to.deep.equal(usual);
      expect(await stack.summary(edited)).to.deep.equal([]);
    });

  it("forgets a waiting takeover of the user's own encryption file, and refuses that file once it is done", async () => {
    const own = small({ cluster: encryptedWith("one") });
    const stack = await runningCluster(own);
    const takeover = small({ cluster: { encryptSecrets: true, window: closed(stack) } });
    expect(await stack.up(takeover)).to.deep.equal([]);
    const reverted = stack.clone();
    expect([await reverted.up(own), await reverted.summary(own)]).to.deep.equal([[], []]);
    stack.world.now += 360 * MINUTE;
    await stack.up(takeover);
    const { message, events } = await refusal(stack, () => stack.up(own));
    expect([events, message.includes("first decrypt them")]).to.deep.equal([[], true]);
  });

  it("does not take Secrets for decrypted when that only waited", async () => {
    const stack = await runningCluster(small({ cluster: { encryptSecrets: true } }));
    await stack.up(small({ cluster: { encryptSecrets: false, window: closed(stack) } }));
    expect((await refusal(stack, () => stack.preview(small()))).message).to.include("Set encryptSecrets to true");
    expect([await stack.up(small({ cluster: { encryptSecrets: true } })), await stack.up(small())]).to.deep.equal([
      [],
      [],
    ]);
  });

  it("judges a paused worker by the release that it runs, and not by the one that waits", async () => {
    const stack = await runningCluster(small({ cluster: { version: "1.31.1" } }));
    await stack.up(small({ cluster: { version: "1.32.1", window: closed(stack) } }));
    const pausedAt = (cluster: Bag) => small({ cluster, workers: { w: { ...w, paused: true } } });
    expect(await stack.clone().up(pausedAt({ version: "1.31.1" }))).to.deep.equal([]);
    const far = pausedAt({ version: "1.35.1", upgradeVia: ["1.32.1", "1.33.1", "1.34.1"] });
    expect((await refusal(stack, () => stack.preview(far))).message).to.include("1.31.1 is too far behind");
  });

  it("stops a roll-out between nodes when it closes", async () => {
    const stack = await runningCluster(three());
    const edited = three({ maintenance, rollout: { pause: "1h" } }, { window: between(stack, -5, 90) });
    expect(evictions(await stack.up(edited))).to.deep.equal(["h3: evict", "h4: evict"]);
    stack.world.now += 22 * 60 * MINUTE;
    expect(evictions(await stack.up(edited))).to.deep.equal(["h5: evict"]);
  });

  it("lets a node join, unless that would put it ahead of an upgrade that waits", async () => {
    const stack = await runningCluster(small());
    const grown = (more = {}) => small({ workers: { w, x: workers.x }, cluster: { window: closed(stack), ...more } });
    expect(await stack.clone().up(grown())).to.include("h5: join");
    const edited = grown({ version: "1.35.1" });
    for (let runs = 0; runs < 2; runs++)
      expect([await stack.up(edited), await stack.problems()]).to.deep.equal([[], []]);
    stack.world.now += 360 * MINUTE;
    expect(await stack.up(edited)).to.include.members(["h1: upgrade apply", "h5: join"]);
  });

  it("does not hold a repair, even while an upgrade waits", async () => {
    const nodeDefaults = { healthCheck: { remediation: "reboot" } };
    const stack = await runningCluster(small({ cluster: { nodeDefaults } }));
    stack.host("h4").isKubeletStopped = true;
    await stack.refresh();
    const edited = small({ cluster: { nodeDefaults, version: "1.35.1", window: closed(stack) } });
    expect(await stack.up(edited))
      .to.include("h4: reboot")
      .and.not.include("h1: upgrade apply");
    expect(await stack.up(edited)).to.deep.equal([]);
  });

  it("judges a second edit by what the nodes have, and not by the edit that waits", async () => {
    const stack = await runningCluster(small());
    const [old, other] = ["https://kubernetes.default.svc.cluster.local", "https://id.example.com"];
    const issuing = (...issuers: string[]) =>
      small({
        cluster: {
          window: closed(stack),
          apiServer: { extraArgs: issuers.map((one) => `--service-account-issuer=${one}`) },
        },
      });
    const direct = await refusal(stack, () => stack.preview(issuing(other)));
    await stack.up(issuing(other, old));
    expect((await refusal(stack, () => stack.preview(issuing(other)))).message).to.include(direct.message);
  });

  it("refuses a hazard that is added to an upgrade that waits, before the upgrade applies it", async () => {
    const stack = await runningCluster(small());
    const upgrade = { version: "1.35.1", window: closed(stack) };
    await stack.up(small({ cluster: upgrade }));
    stack.world.now += 360 * MINUTE;
    const apiServer = { extraArgs: ["--service-account-issuer=https://id.example.com"] };
    const { message, events } = await refusal(stack, () => stack.up(small({ cluster: { ...upgrade, apiServer } })));
    expect([events, message.includes("service-account-issuer")]).to.deep.equal([[], true]);
  });

  it("keeps a control plane in the state until it has left, while drift is mended beside an upgrade that waits", async () => {
    const stack = await runningCluster();
    stack.world.objects.delete("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy");
    await stack.refresh();
    const edited = program({ controlPlanes: { a, b }, cluster: { version: "1.34.4", window: closed(stack) } });
    expect((await refusal(stack, () => stack.up(edited))).message).to.include("was not removed");
    expect(stack.world.objects.has("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy")).to.equal(true);
    expect(stack.state.map(({ urn }) => urn)).to.include.members(["Host::c", "ControlPlaneNode::c"]);
  });

  it("revokes a kubeconfig at once, and only warns of the risks of the upgrade that waits", async () => {
    const stack = await runningCluster(small());
    const adminUser = () => stack.state.find(({ kind }) => kind === "Cluster")!.outputs.adminUser;
    const before = adminUser();
    const edited = small({
      cluster: {
        version: "1.35.1",
        rotate: { kubeconfig: "1" },
        window: closed(stack),
        nodeDefaults: { drain: { deleteEmptyDirData: false } },
      },
    });
    stack.world.objects.get("/api/v1/namespaces/default/pods/app-h4")!.spec!.volumes = [{ emptyDir: {} }];
    expect(await stack.up(edited)).to.deep.equal([]);
    const after = adminUser();
    expect(after).not.to.equal(before);
    expect(stack.warnings.join()).to.include("pod/default/app");
    stack.world.now += 360 * MINUTE;
    expect((await refusal(stack, () => stack.up(edited))).message).to.include("pod/default/app");
    await stack.up({ ...edited, cluster: { ...edited.cluster, acceptRisks: ["pod"], nodeDefaults: {} } });
    expect(adminUser()).to.equal(after);
  });

  it("takes back what a Host has written of an edit that is reverted while it waits", async () => {
    const stack = await runningCluster(small());
    const files = () => JSON.stringify([...stack.host("h4").files]);
    const install = {
      registries: { "example.com": { mirrors: ["https://mirror.example.com"], username: "u", password: "secret" } },
    };
    await stack.up(
      small({
        cluster: {
          install,
          nodeDefaults: { hostAliases: { "reverted.example.com": "192.0.2.1" } },
          window: closed(stack),
        },
      }),
    );
    expect(files()).to.include("reverted.example.com");
    await stack.up(small());
    expect(files()).not.to.include("reverted.example.com");
  });

  it("repairs a node though it has closed between an upgrade's steps", async () => {
    const nodeDefaults = { healthCheck: { remediation: "restart" } };
    const stack = await runningCluster(small({ cluster: { version: "1.33.1", nodeDefaults } }));
    const edited = small({
      cluster: { version: "1.35.1", upgradeVia: ["1.34.1"], nodeDefaults, window: between(stack, -5, 60) },
    });
    const closesAt = stack.world.now + 61 * MINUTE;
    stack.faults.killsAfter = () => {
      if (stack.world.events.includes("h1: upgrade apply")) stack.world.now = Math.max(stack.world.now, closesAt);
      return false;
    };
    expect(await stack.up(edited)).to.deep.equal(["h1: back up", "h1: upgrade apply"]);
    stack.host("h4").isKubeletStopped = true;
    await stack.refresh();
    expect(await stack.up(edited)).to.deep.equal(["h4: restart services"]);
    stack.world.now += 23 * 60 * MINUTE;
    expect(await stack.up(edited)).to.include.members(["h1: upgrade apply", "h4: upgrade kubelet"]);
  });

  it("does not hold a restore", async () => {
    const stack = await runningCluster(small());
    const restore = { id: "1", from: { hostPath: "/backup.tar.gz" } };
    expect(await stack.up(small({ cluster: { restore, window: closed(stack) } }))).to.include("h1: swap data");
    expect(waiting(stack)).to.deep.equal([]);
  });

  it("refuses to remove a running node, and removes a dead one", async () => {
    const stack = await runningCluster(small());
    const edited = small({ workers: {}, cluster: { window: closed(stack) } });
    const { message, events } = await refusal(stack, () => stack.up(edited));
    expect([events, message.includes("was not removed: the window is closed")]).to.deep.equal([[], true]);
    stack.host("h4").isUp = false;
    stack.world.objects.delete("/api/v1/nodes/h4");
    await stack.up(edited);
    expect(stack.state.map(({ urn }) => urn).join()).not.to.include("::w");
  });

  it("refuses a new endpoint, which the kubeconfig would name at once", async () => {
    const stack = await runningCluster(small());
    const { message, events } = await refusal(stack, () =>
      stack.up(small({ cluster: { endpoint: "10.213.0.3:8443", window: closed(stack) } })),
    );
    expect([events, message.includes("cannot move its endpoint: the window is closed")]).to.deep.equal([[], true]);
  });
});
