import { expect } from "chai";
import { CONFIG_MAPS } from "../fake/kubernetes";
import { FakeStack } from "../fake/stack";
import { a, b, c, itIsSafe, program, refusal, runningCluster, small, w } from "./support";

const spare = { host: "h5" };
const joining = (host: string, verb = "join") =>
  ["beforeJoin hook", verb, "afterJoin hook"].map((event) => `${host}: ${event}`);
const withControlPlane = (stack: FakeStack) => stack.up(program({ controlPlanes: { a, b, c, spare } }));

describe("creating a cluster", () => {
  itIsSafe({
    given: () => Promise.resolve(new FakeStack()),
    run: (stack) => stack.up(program({ controlPlanes: { a }, workers: {} })),
    events: joining("h1", "init"),
  });

  it("is refused, also at a second try, when a rename moves the only control plane", async () => {
    const stack = await runningCluster(small({ workers: {} }));
    const moved = small({ name: "second", controlPlanes: { a: spare }, workers: {} });
    const tries = [await refusal(stack, () => stack.up(moved)), await refusal(stack, () => stack.up(moved))];
    for (const { message } of tries) expect(message).to.include("starts no second one");
    expect(stack.world.events).to.deep.equal([]);
  });

  it("is refused on the machines of a running one", async () => {
    const stack = await runningCluster();
    stack.loseState();
    expect((await refusal(stack, () => stack.up(program({ stack: "other" })))).events).to.deep.equal([]);
  });
});

describe("joining a worker", () => {
  itIsSafe({
    given: () => runningCluster(small()),
    run: (stack) => stack.up(small({ workers: { w, spare } })),
    events: joining("h5"),
  });
});

describe("joining a control plane", () => {
  itIsSafe({
    given: () => runningCluster(small({ workers: {} })),
    run: (stack) => stack.up(small({ controlPlanes: { a, spare }, workers: {} })),
    events: joining("h5"),
  });

  it("is refused while an etcd member is down", async () => {
    const stack = await runningCluster();
    stack.host("h3").files.delete("/etc/kubernetes/manifests/etcd.yaml");
    expect((await refusal(stack, withControlPlane)).events).not.to.include("h5: join");
  });
});

describe("adopting a cluster", () => {
  const adopt = (stack: FakeStack) => stack.up(small({ stack: "other", cluster: { adopt: true } }));
  async function given() {
    const stack = await runningCluster(small());
    stack.loseState();
    return stack;
  }
  itIsSafe({ given, run: adopt, events: [] });

  it("is refused if kube-proxy's settings cannot be read", async () => {
    const stack = await given();
    stack.world.objects.get(`${CONFIG_MAPS}/kube-proxy`)!.data = { "config.conf": "mode: ipvs\nmode: ipvs\n" };
    expect((await refusal(stack, adopt)).message).to.include("is not valid YAML");
  });

  it("lets the cluster run on, if a destroy follows before it has ended", async () => {
    const stack = await given();
    stack.faults = { killsAfter: (script) => script.includes("kubelet-inherited.json.draft") };
    await refusal(stack, adopt);
    expect(await stack.destroy()).to.deep.equal([]);
  });
});
