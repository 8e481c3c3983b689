import { expect } from "chai";
import { parkedForRestore } from "../../provider/procedures/restore/record";
import { store, SYSTEM_PODS } from "../fake/kubernetes";
import type { FakeStack } from "../fake/stack";
import { upAsAsked } from "./rules";
import { a, b, c, itIsSafe, program, refusal, runningCluster, small } from "./support";

const cluster = { restore: { id: "first", from: { hostPath: "/backup.tar.gz" } } };
const restore = (stack: FakeStack) => stack.up(program({ cluster }));

describe("restoring onto the control planes", () => {
  const two = { controlPlanes: { a, b }, workers: {} };
  itIsSafe({
    given: () => runningCluster(program(two)),
    run: (stack) => stack.up(program({ ...two, cluster })),
    events: ["build restored data", "stop static pods", "swap data", "start static pods"].flatMap((event) =>
      ["h1", "h2"].map((host) => `${host}: ${event}`),
    ),
  });

  it("stops nothing if one of them cannot build the data", async () => {
    const stack = await runningCluster();
    stack.host("h2").failsJob = /snapshot restore/;
    const { events } = await refusal(stack, restore);
    expect(events).to.deep.equal(["h1: build restored data", "h3: build restored data"]);
  });

  it("refuses another archive under an id that is done", async () => {
    const stack = await runningCluster();
    await restore(stack);
    const other = program({ cluster: { restore: { id: "first", from: { hostPath: "/older.tar.gz" } } } });
    const { message, events } = await refusal(stack, () => stack.up(other));
    expect(message).to.include("Give restore a new id");
    expect(events).to.deep.equal([]);
  });

  it("happens once for one id, even if the state forgets it", async () => {
    const stack = await runningCluster();
    const { state } = stack.clone();
    await restore(stack);
    stack.state = state;
    expect(await restore(stack)).to.deep.equal([]);
  });
});

describe("restoring from a survivor", () => {
  const from = (survivor: true | string) => ({ restore: { id: "first", from: { survivor } } });
  const onlyC = program({ cluster: from(true), controlPlanes: { c } });
  const eventsOn = (name: string, events: string[]) => events.filter((event) => event.startsWith(`${name}: `));

  async function withTwoLost() {
    const stack = await runningCluster();
    for (const name of ["h1", "h2"]) stack.host(name).isUp = false;
    return stack;
  }

  /** All three answer, and only h1's etcd runs. h2 has the newest data. */
  async function withoutQuorum() {
    const stack = await runningCluster();
    const etcd = "/etc/kubernetes/manifests/etcd.yaml";
    for (const { files } of [stack.host("h2"), stack.host("h3")]) {
      files.set(parkedForRestore("etcd"), files.get(etcd)!);
      files.delete(etcd);
    }
    stack.host("h2").revision = 7;
    return stack;
  }

  itIsSafe({
    given: withTwoLost,
    run: (stack) => stack.up(onlyC),
    events: [
      ...["stop static pods", "read its own data", "build restored data", "swap data", "start static pods"].map(
        (event) => `h3: ${event}`,
      ),
      "h1: delete Node",
      "h2: delete Node",
    ],
    always: ({ world }) => expect(world.events).not.to.include("h3: read restored data"),
  });

  it("is the edit that a refusal gives, and takes a new control plane too", async () => {
    const stack = await withTwoLost();
    const edit = "from: { survivor: true }";
    expect((await refusal(stack, () => stack.up(program({ controlPlanes: { c } })))).message).to.include(edit);
    const replaced = program({ cluster: from(true), controlPlanes: { c, d: { host: "h5" } } });
    expect(await upAsAsked(stack, replaced)).to.equal(undefined);
  });

  it("is refused while etcd has quorum", async () => {
    const stack = await runningCluster();
    stack.host("h1").isUp = false;
    const { message, events } = await refusal(stack, () => stack.up(program({ cluster: from(true) })));
    expect([message.includes("its etcd has quorum"), events], message).to.deep.equal([true, []]);
  });

  it("refuses a survivor that does not answer", async () => {
    const stack = await withTwoLost();
    const { message, events } = await refusal(stack, () => stack.up(program({ cluster: from("a") })));
    expect(message).to.include('"a" is not among the control planes that answer: c');
    expect(events).to.deep.equal([]);
  });

  it("takes the newest of several", async () => {
    const stack = await withoutQuorum();
    await stack.up(program({ cluster: from(true) }));
    expect(stack.warnings.join()).to.match(/rebuilt from the data of b \(.*at revision 7/);
  });

  it("takes the one that is named, and reads no other", async () => {
    const stack = await withoutQuorum();
    const events = await stack.up(program({ cluster: from("c") }));
    expect(events.filter((event) => event.includes("read"))).to.deep.equal(["h3: read its own data"]);
    expect(eventsOn("h2", events)).to.include("h2: swap data");
  });

  it("swaps nothing if one of several cannot be read, since that may be the newest", async () => {
    const stack = await withoutQuorum();
    stack.host("h2").failsJob = /\nsnapshot_survivor '/;
    const { message, events } = await refusal(stack, () => stack.up(program({ cluster: from(true) })));
    expect(message).to.include("give restore.from.survivor the name of another control plane");
    expect(events.join()).not.to.include("swap");
  });
});

describe("restoring a backup of the release before", () => {
  const [OLD, NEW] = ["1.33.4", "1.34.3"];
  const KUBE_PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
  const upgraded = program({ cluster: { version: NEW } });
  const restored = program({ cluster: { version: NEW, ...cluster } });
  const kubeProxyIn = ({ world }: FakeStack) => JSON.stringify(world.objects.get(KUBE_PROXY));

  async function upgradedWithBackup() {
    const stack = await runningCluster(program({ cluster: { version: OLD } }));
    stack.world.backup = structuredClone(stack.world.objects);
    await stack.up(upgraded);
    return stack;
  }

  it("runs kubeadm only once the mirror pods in it have been replaced", async () => {
    const stack = await upgradedWithBackup();
    const spec = { nodeName: "h3", containers: [{ image: `registry.k8s.io/kube-apiserver:v${OLD}` }] };
    const mirrorPod = { kind: "Pod", metadata: { name: "kube-apiserver-h3" }, spec, status: {} };
    store({ ...stack.world, objects: stack.world.backup! }, SYSTEM_PODS, mirrorPod);
    const { message, events } = await refusal(stack, () => stack.up(restored));
    expect(message).to.include(`runs ${NEW}, and its kubelet reports ${OLD}`).and.include(stack.host("h3").ip);
    expect(events.join()).not.to.include("upgrade");
    stack.world.objects.delete(`${SYSTEM_PODS}/kube-apiserver-h3`);
    expect(await stack.up(restored)).to.deep.equal(["h1: upgrade apply"]);
    expect(kubeProxyIn(stack)).to.include(`v${NEW}`);
  });

  it("upgrades the add-ons of a backup from the middle of the upgrade", async () => {
    const stack = await upgradedWithBackup();
    stack.world.backup = structuredClone(stack.world.objects).set(KUBE_PROXY, stack.world.backup!.get(KUBE_PROXY)!);
    expect(await stack.up(restored)).to.include("h1: upgrade node");
    expect(kubeProxyIn(stack)).to.include(`v${NEW}`);
  });

  it("shows a kube-proxy that was left behind in a refresh, and upgrades it", async () => {
    const stack = await upgradedWithBackup();
    stack.world.objects.set(KUBE_PROXY, stack.world.backup!.get(KUBE_PROXY)!);
    await stack.refresh();
    expect((await stack.summary(upgraded)).join()).to.include("upgrade");
    expect(await stack.up(upgraded)).to.deep.equal(["h1: upgrade node"]);
    expect(kubeProxyIn(stack)).to.include(`v${NEW}`);
  });
});

describe("restoring onto a new machine", () => {
  itIsSafe({
    async given() {
      const stack = await runningCluster(small());
      stack.host("h1").isUp = false;
      return stack;
    },
    run: (stack) => stack.up(program({ cluster, controlPlanes: { fresh: { host: "h5" } } })),
    events: ["h5: beforeJoin hook", "h5: init from a backup", "h1: delete Node", "h5: afterJoin hook"],
  });
});
