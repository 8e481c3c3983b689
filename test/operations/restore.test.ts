import { expect } from "chai";
import { store, SYSTEM_PODS } from "../fake/kubernetes";
import type { FakeStack } from "../fake/stack";
import { a, b, itIsSafe, program, refusal, runningCluster, small } from "./support";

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

  it("happens once for one id, even if the state forgets it", async () => {
    const stack = await runningCluster();
    const { state } = stack.clone();
    await restore(stack);
    stack.state = state;
    expect(await restore(stack)).to.deep.equal([]);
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
