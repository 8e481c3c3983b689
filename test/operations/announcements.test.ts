// A run disturbs what its preview has named: all of that, and nothing else.
import { expect } from "chai";
import { mergeLayers } from "../../provider/config/layers";
import { type Bag, mapValues } from "../../provider/config/values/objects";
import type { Program } from "../fake/engine";
import { FakeStack } from "../fake/stack";
import { ASKS_AGAIN, upAsAsked } from "./rules";
import { a, b, c, program, refusal, runningCluster, small, w } from "./support";

const labelled = (from: Program, name: "a" | "w"): Program => {
  const label = (nodes: Program["workers"] = {}) =>
    mapValues(nodes, (node, key) => (key === name ? { ...node, labels: { rack: "1" } } : node));
  return { ...from, controlPlanes: label(from.controlPlanes), workers: label(from.workers) };
};

function editManifest(stack: FakeStack, pod: string): void {
  const file = stack.host("h1").files.get(`/etc/kubernetes/manifests/${pod}.yaml`)!;
  file.content = file.content.replace(/--(allow-privileged|leader-elect)=true/, "--$1=false");
}

describe("an edit alone", () => {
  const file = (more: object) => ({ nodeDefaults: { files: { "/etc/x": { content: "1", ...more } } } });
  const edits: Record<string, Bag> = {
    "a flag of etcd": { etcd: { extraArgs: ["--log-level=warn"] } },
    "another etcd for events": {
      etcd: { resourceServers: [{ resource: "events", endpoints: ["https://192.0.2.1:2379"] }] },
    },
    "feature gates": { featureGates: { InPlacePodVerticalScaling: true } },
    probes: { probes: { liveness: { failureThreshold: 9 } } },
    "the certificates' validity": { certificates: { validity: "3000d" } },
    "a cloud provider": { cloudProvider: "external" },
    "a kubelet's setting": { nodeDefaults: { kubelet: { maxPods: 9 } } },
    "CPU pinning": { nodeDefaults: { kubelet: { cpuManagerPolicy: "static", reservedSystemCPUs: "0" } } },
    "a file for the kubelet": file({ restart: ["kubelet"] }),
    "a file for the scheduler": { controlPlane: file({ mountInto: ["scheduler"] }).nodeDefaults },
    "another repository": { install: { imageRepository: "registry.example.com/k8s" } },
    "a minor upgrade with a flag": { version: "1.35.1", scheduler: { extraArgs: ["--v=2"] } },
    maintenance: { nodeDefaults: { maintenance: { id: "1" } } },
  };
  for (const [name, edit] of Object.entries(edits))
    it(`is done in one run: ${name}`, async () => {
      const stack = await runningCluster(small());
      await stack.up(small({ cluster: mergeLayers<Bag>(small().cluster, edit) }));
      expect(stack.warnings.join()).not.to.match(ASKS_AGAIN);
    });
});

describe("what a run finds beyond its preview", () => {
  it("restarts no drifted API server for a label, and the next preview names that", async () => {
    const stack = await runningCluster(small());
    editManifest(stack, "kube-apiserver");
    const edited = labelled(small(), "a");
    expect(await stack.up(edited)).to.deep.equal([]);
    expect((await stack.summary(edited)).join()).to.match(/a: restart kube-apiserver.*The API pauses/);
    expect(await stack.up(edited)).to.deep.equal(["h1: restart kube-apiserver"]);
  });

  it("does not hold up the restart that an edit asks for", async () => {
    const stack = await runningCluster(small());
    editManifest(stack, "kube-apiserver");
    const edited = small({ cluster: { scheduler: { extraArgs: ["--v=2"] } } });
    expect([await stack.up(edited), await stack.up(edited)]).to.deep.equal([
      ["h1: restart kube-scheduler"],
      ["h1: restart kube-apiserver"],
    ]);
  });

  it("waits in a node's rename too", async () => {
    const stack = await runningCluster(small());
    editManifest(stack, "kube-scheduler");
    const renamed = small({ controlPlanes: { other: a } });
    expect([await stack.up(renamed), await stack.up(renamed)]).to.deep.equal([[], ["h1: restart kube-scheduler"]]);
  });

  it("waits in the Cluster's rename, whose preview shows no node's update", async () => {
    const stack = await runningCluster(small());
    const renamed = small({ name: "other", cluster: { scheduler: { extraArgs: ["--v=2"] } } });
    expect([await stack.up(renamed), await stack.up(renamed)]).to.deep.equal([[], ["h1: restart kube-scheduler"]]);
  });

  it("drains a worker that has missed an upgrade only as announced", async () => {
    const stack = await runningCluster(small());
    const upgraded = small({ cluster: { version: "1.34.4" } });
    stack.host("h4").isUp = false;
    await stack.up(upgraded);
    stack.host("h4").isUp = true;
    expect((await stack.summary(upgraded)).join()).to.include("w: drain; restart kubelet, as 1.34.4");
    expect(await stack.up(upgraded)).to.include("h4: upgrade kubelet");
  });

  it("puts a node back in service that a killed run has left cordoned, though the edit is reverted", async () => {
    const stack = await runningCluster(small());
    stack.faults.killsAfter = () => stack.world.events.includes("h4: evict");
    await refusal(stack, () => stack.up(small({ workers: {} })));
    expect(await stack.up(small())).to.deep.equal(["h4: uncordon"]);
  });
});

describe("an edit that is reverted after its run was killed", () => {
  const rolesOf = ({ world }: FakeStack) =>
    [...world.objects].flatMap(([path, binding]) => (path.includes("pulumi-user") ? JSON.stringify(binding) : []));

  /** The state is as if the engine had died at the run's very end. */
  async function killedAtItsEnd(from: Program, to: Program) {
    const stack = await runningCluster(from);
    const { state } = stack.clone();
    await stack.up(to);
    return Object.assign(stack, { state });
  }

  it("takes a label off at once", async () => {
    const stack = await killedAtItsEnd(small(), labelled(small(), "w"));
    await stack.up(small());
    expect(stack.world.objects.get("/api/v1/nodes/h4")!.metadata.labels).not.to.have.property("rack");
  });

  it("reports a flag that it had set, and the next run takes that out", async () => {
    const stack = await killedAtItsEnd(small(), small({ cluster: { apiServer: { extraArgs: ["--v=2"] } } }));
    expect(await stack.up(small())).to.deep.equal([]);
    expect(stack.warnings.join()).to.match(ASKS_AGAIN);
    expect([await stack.up(small()), await stack.up(small())]).to.deep.equal([["h1: restart kube-apiserver"], []]);
    expect(stack.host("h1").files.get("/etc/kubernetes/manifests/kube-apiserver.yaml")!.content).not.to.include(
      "--v=2",
    );
  });

  it("leaves a user no role that it had granted", async () => {
    const before = small({ users: { alice: "view" } });
    const stack = await killedAtItsEnd(before, small({ users: { alice: "cluster-admin" } }));
    await stack.up(before);
    expect(stack.warnings.join()).to.include(
      "has cluster-admin in the whole cluster, which the program does not grant",
    );
    await stack.up(before);
    expect(rolesOf(stack).map((text) => /"name":"(view|cluster-admin)"/.exec(text)?.[1])).to.deep.equal(["view"]);
  });

  it("leaves no user that it had added, though the run never got to the Fleet", async () => {
    const stack = await runningCluster(small());
    stack.faults.killsAfter = () => rolesOf(stack).length > 0;
    await refusal(stack, () => stack.up(small({ users: { alice: "view" } })));
    expect([await upAsAsked(stack, small()), rolesOf(stack)]).to.deep.equal([undefined, []]);
  });

  it("brings kube-proxy back", async () => {
    const stack = await killedAtItsEnd(small(), small({ cluster: { kubeProxy: false } }));
    await upAsAsked(stack, small());
    expect([...stack.world.objects.keys()].join()).to.include("daemonsets/kube-proxy");
  });

  it("brings CoreDNS back", async () => {
    const stack = await killedAtItsEnd(small(), small({ cluster: { coreDns: false } }));
    expect((await refusal(stack, () => stack.up(small()))).message).to.include("CoreDNS has been removed");
    expect((await stack.summary(small())).join()).to.include("install CoreDNS");
    expect(await stack.up(small())).to.deep.equal(["install CoreDNS"]);
    expect(await stack.up(small())).to.deep.equal([]);
  });

  it("takes an old restore for none, though no control plane has done that", async () => {
    const restoring = (id: string) => small({ cluster: { restore: { id, from: { hostPath: "/backup.tar.gz" } } } });
    const stack = await runningCluster(small());
    await stack.up(restoring("old"));
    const { files } = stack.host("h1");
    for (const path of files.keys()) if (path.endsWith(".done")) files.delete(path);
    const start = stack.world.events.length;
    stack.faults.killsAfter = () => stack.world.events.slice(start).includes("h1: start static pods");
    await refusal(stack, () => stack.up(restoring("new")));
    expect((await refusal(stack, () => stack.up(restoring("old")))).message).to.include(
      'the restore "new" is unfinished',
    );
  });
});

describe("a destroy while the API is down", () => {
  async function withApiDown() {
    const stack = await runningCluster(small({ users: { alice: "view" } }));
    stack.host("h1").files.delete("/etc/kubernetes/manifests/kube-apiserver.yaml");
    return stack;
  }
  const isUser = (urn: string) => urn.includes("ClusterUser::");

  it("goes on past a user, whose cluster is about to go", async () => {
    const stack = await withApiDown();
    await stack.destroy(isUser);
    expect(stack.warnings.join()).to.include("ends the access of");
  });

  it("keeps a user in the state if the Cluster is retained", async () => {
    const stack = await withApiDown();
    stack.state.find(({ urn }) => isUser(urn))!.outputs.isClusterRetained = true;
    await refusal(stack, () => stack.destroy(isUser));
    expect(stack.state.filter(({ urn }) => isUser(urn))).to.have.length(1);
  });
});

describe("the gate", () => {
  it("lets no upgrade begin during a rotation of the CAs", async () => {
    const rotate = { ca: "1", keepOldCa: true };
    const stack = await runningCluster(small());
    await stack.up(small({ cluster: { rotate } }));
    const { message, events } = await refusal(stack, () => stack.up(small({ cluster: { rotate, version: "1.34.4" } })));
    expect(events).to.deep.equal([]);
    expect(message).to.include("cannot be upgraded: rotate.ca is unfinished");
  });

  it("refuses a rename if undoing what a power cut has left shows half an upgrade", async () => {
    const upgraded = program({ controlPlanes: { a, b }, cluster: { version: "1.34.4" } });
    const stack = await runningCluster(program({ controlPlanes: { a, b } }));
    stack.host("h2").losesPowerIn = /manifests/;
    await refusal(stack, () => stack.up(upgraded));
    expect(stack.host("h2").beforeTransaction).not.to.equal(undefined);
    const { message } = await refusal(stack, () => stack.up({ ...upgraded, name: "renamed" }));
    expect(message).to.include("cannot take a new name");
  });

  it("names the version that half an upgrade has reached", async () => {
    const stack = await runningCluster();
    stack.faults.killsAfter = () => stack.world.events.includes("h1: upgrade apply");
    await refusal(stack, () => stack.up(program({ cluster: { version: "1.35.1" } })));
    expect((await refusal(stack, () => stack.up(program()))).message).to.match(
      /1.35.1 on a, [^]*Set version to 1.35.1/,
    );
  });
});

describe("a run that was held up", () => {
  it("writes nothing more while no control plane says that the turn is still its own", async () => {
    const stack = await runningCluster(small());
    const before = JSON.stringify([...stack.host("h4").files]);
    let isDue = true;
    stack.faults.suspendsBefore = (script) => {
      if (!isDue || !script.includes("/var/lib/kubelet/")) return undefined;
      isDue = false;
      stack.world.now += 60_000;
      stack.host("h1").hangs = true;
      return undefined;
    };
    const edited = small({ workers: { w: { ...w, kubelet: { maxPods: 9 } } } });
    expect((await refusal(stack, () => stack.up(edited))).message).to.include("no control plane says that the turn");
    expect(JSON.stringify([...stack.host("h4").files])).to.equal(before);
  });
});

describe("a control plane that has missed a restore and an upgrade", () => {
  it("joins afresh", async () => {
    const stack = await runningCluster();
    const edited = program({
      cluster: { version: "1.34.4", restore: { id: "1", from: { hostPath: "/backup.tar.gz" } } },
    });
    stack.host("h3").isUp = false;
    await stack.up(edited);
    stack.host("h3").isUp = true;
    expect(await upAsAsked(stack, edited)).to.equal(undefined);
  });
});

describe("a state that is behind", () => {
  it("takes no worker's own kubelet back", async () => {
    const held = (version: string) => small({ workers: { w: { ...w, version } } });
    const stack = await runningCluster(held("1.33.1"));
    const { state } = stack.clone();
    await stack.up(held("1.34.1"));
    stack.state = state;
    const { message, events } = await refusal(stack, () => stack.up(labelled(held("1.33.1"), "w")));
    expect([events, stack.host("h4").kubeletVersion]).to.deep.equal([[], "1.34.1"]);
    expect(message).to.include("Set version to 1.34.1");
  });

  it("moves no endpoint back", async () => {
    const stack = await runningCluster(small());
    const { state } = stack.clone();
    await stack.up(small({ cluster: { endpoint: "10.213.0.3:8443" } }));
    stack.state = state;
    expect((await refusal(stack, () => stack.up(labelled(small(), "w")))).message).to.include(
      "has moved to 10.213.0.3:8443",
    );
    await stack.refresh();
    expect(await refusal(stack, () => stack.up(small()))).to.deep.include({ events: [] });
  });

  it("binds no administrator or user again whose access was ended", async () => {
    const bindings = (stack: FakeStack) =>
      [...stack.world.objects.keys()].filter((path) => path.includes("rolebindings"));
    const before = small({ users: { alice: "admin" } });
    const stack = await runningCluster(before);
    const [{ state }, revoked] = [stack.clone(), bindings(stack)];
    await stack.up(small({ cluster: { rotate: { kubeconfig: "1" } } }));
    stack.state = state;
    await stack.refresh();
    await upAsAsked(stack, before);
    expect(bindings(stack).filter((path) => revoked.includes(path))).to.deep.equal([]);
  });
});

describe("two runs", () => {
  it("do not write at once: the second is refused while the first is alive", async () => {
    const stack = await runningCluster(small());
    const second = new FakeStack(stack.world, structuredClone(stack.state));
    let message = "";
    stack.faults.suspendsBefore = (script) => {
      if (!script.includes("kube-scheduler.yaml") || !script.includes("systemd-run")) return undefined;
      // The first run goes on renewing its lease.
      stack.world.leasesLast = true;
      return refusal(second, () => second.up(labelled(small(), "w"))).then((refused) => ({ message } = refused));
    };
    expect(await stack.up(small({ cluster: { scheduler: { extraArgs: ["--v=2"] } } }))).to.deep.equal([
      "h1: restart kube-scheduler",
    ]);
    expect(message).to.include("another run is changing its cluster");
  });

  it("leave the later one's key in use, wherever the earlier is suspended", async () => {
    const rotated = (encryptionKey?: string) =>
      small({ workers: {}, cluster: { encryptSecrets: true, rotate: { encryptionKey } } });
    const start = await runningCluster(rotated());
    for (let at = 1, hasOverlapped = true; hasOverlapped; at += 3) {
      const stack = start.clone();
      const second = new FakeStack(stack.world, structuredClone(stack.state));
      let [count, after] = [0, ""];
      const filesNow = () => JSON.stringify([...stack.host("h1").files]);
      stack.faults.suspendsBefore = (script) =>
        script.includes("lease_number") && ++count === at
          ? second.up(rotated("2")).then(() => (after = filesNow()))
          : undefined;
      const outcome = await stack.up(rotated("1")).catch((error: Error) => error.message);
      hasOverlapped = after !== "";
      if (!hasOverlapped) expect(at, "the number of overlaps").to.be.above(20);
      else expect([filesNow(), /lost its turn/.test(String(outcome))]).to.deep.equal([after, true]);
    }
  });
});

describe("a preview", () => {
  it("says that removing two control planes of three is refused if both are down", async () => {
    const stack = await runningCluster();
    expect((await stack.summary(program({ controlPlanes: { a } }))).join(" ")).to.include(
      "REFUSED if b and c are down",
    );
  });

  it("says that a move of the endpoint with a removal is refused if that control plane runs", async () => {
    const stack = await runningCluster();
    const edited = program({ controlPlanes: { a, b }, cluster: { endpoint: "10.213.0.3:8443" } });
    expect((await stack.summary(edited)).join(" ")).to.include("REFUSED if c is running, since endpoint changes too");
    expect(await refusal(stack, () => stack.up(edited))).to.deep.include({ events: [] });
  });

  it("says the same of a worker", async () => {
    const stack = await runningCluster(small());
    const edited = small({ workers: {}, cluster: { endpoint: "10.213.0.3:8443" } });
    expect((await stack.summary(edited)).join(" ")).to.include("REFUSED if w is running, since endpoint changes too");
    expect(await refusal(stack, () => stack.up(edited))).to.deep.include({ events: [] });
  });

  it("says that the kubeconfigs leave a control plane that is removed", async () => {
    const stack = await runningCluster();
    expect((await stack.summary(program({ controlPlanes: { b, c } }))).join(" ")).to.include(
      "point the kubeconfigs at b; every copy that names 10.213.0.11",
    );
  });

  it("names the erasure again after a removal has failed, until a run has seen the Node gone", async () => {
    const stack = await runningCluster(small());
    const without = small({ workers: {} });
    const namesIt = async () => (await stack.preview(without)).join().includes("The last run was to remove w");
    stack.world.refusesEvictions = true;
    for (let tries = 0; tries < 2; tries++) {
      await refusal(stack, () => stack.up(without));
      expect(await namesIt()).to.equal(true);
    }
    stack.world.refusesEvictions = false;
    await stack.up(without);
    await stack.up(without);
    expect(await namesIt()).to.equal(false);
  });

  it("has the backup of a rotation before the old encryption key goes, as the run has", async () => {
    const stack = await runningCluster(small({ cluster: { encryptSecrets: true } }));
    const edited = small({ cluster: { encryptSecrets: true, rotate: { ca: "1", encryptionKey: "1" } } });
    expect((await stack.summary(edited)).join(" ")).to.match(
      /take a backup, and replace the CAs.*replace the encryption key/,
    );
    expect((await stack.up(edited)).filter((event) => /back up|rewrite/.test(event))).to.deep.equal([
      "h1: back up",
      "h1: back up",
      "rewrite the Secret",
    ]);
  });
});
