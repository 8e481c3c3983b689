import { expect } from "chai";
import type { Program } from "../fake/engine";
import { CONFIG_MAPS } from "../fake/kubernetes";
import { FakeStack } from "../fake/stack";
import { a, addFlagByHand, b, c, itIsSafe, program, refusal, runningCluster, small, w } from "./support";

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

describe("creating a cluster whose control planes start together", () => {
  const together = (edit: Partial<Program> = {}) => program({ cluster: { nodeDefaults: {} }, workers: {}, ...edit });
  const create = (stack: FakeStack) => stack.up(together());
  const caOwners = ({ world }: FakeStack) =>
    world.hosts.filter(({ files }) => files.has("/etc/kubernetes/pki/ca.key")).map(({ name }) => name);

  /** New stacks, each killed after another script of its creation, from the first that writes kubeadm's files. */
  const killed: FakeStack[] = [];
  before(async () => {
    const whole = new FakeStack();
    await create(whole);
    const first = whole.scripts.findIndex((script) => script.includes("pods.json.draft"));
    for (let last = first; !whole.scripts[last]!.includes("node-uid.draft"); last++) {
      if (/^\s*(set \+e|grep -qsF)/.test(whole.scripts[last]!)) continue;
      const stack = new FakeStack();
      stack.faults = { killsAfter: () => stack.scripts.length > last };
      await refusal(stack, create);
      killed.push(stack);
    }
  });

  it("runs init on each, and joins only the workers", async () => {
    expect(await new FakeStack().up(together({ workers: { w } }))).to.have.members([
      "h1: init",
      "h2: init",
      "h3: init",
      "h4: join",
    ]);
  });

  it("ends as one cluster wherever it was killed, and never starts afresh once a machine is a member", async () => {
    for (const stack of killed.map((one) => one.clone())) {
      const { files } = stack.host("h1");
      const isMember = files.has("/etc/kubernetes/kubelet.conf") && !files.has("/var/lib/pulumi-kubeadm/incomplete");
      const events = await create(stack);
      expect(events.includes("h1: init"), events.join()).to.equal(!isMember);
      expect(stack.world.etcd).to.have.members(["h1", "h2", "h3"]);
    }
  });

  it("leaves etcd with only the control plane that stays, if the others are taken out after a kill", async () => {
    for (const stack of killed.map((one) => one.clone())) {
      await stack.up(together({ controlPlanes: { a } }));
      expect([stack.world.etcd, caOwners(stack)]).to.deep.equal([["h1"], ["h1"]]);
    }
  });

  it("does not reset a member for a run that deletes only its Host, before its node resource exists", async () => {
    const stack = new FakeStack();
    stack.faults = { killsAfter: (script) => script.includes("node-uid.draft") };
    await refusal(stack, create);
    expect(await stack.destroy((urn) => urn === "Host::b")).to.deep.equal([]);
  });

  const hooks = { beforeJoin: { note: { run: "true" } } };
  const files = (content: string) => ({ "/etc/keys.yaml": { content, mountInto: ["apiServer"] } });
  it("leaves a control plane with a beforeJoin hook to join afterwards", async () => {
    const events = await new FakeStack().up(
      together({ controlPlanes: { a, b: { ...b, hooks }, c: { ...c, files: files("c") } } }),
    );
    expect(events.slice(0, 2)).to.have.members(["h1: init", "h3: init"]);
    expect(events.slice(2)).to.deep.equal(["h2: beforeJoin hook", "h2: join"]);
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

  it("is refused while the others have a flag that was added by hand, until the program names it", async () => {
    const stack = await runningCluster(small({ workers: {} }));
    addFlagByHand(stack, "h1", "--audit-log-path=-");
    const grown = (cluster = {}) => stack.up(small({ controlPlanes: { a, spare }, workers: {}, cluster }));
    const { message, events } = await refusal(stack, () => grown());
    expect(message).to.include("--audit-log-path, added by hand");
    expect(events).not.to.include("h5: join");
    expect(await grown({ apiServer: { extraArgs: ["--audit-log-path=-"] } })).to.include("h5: join");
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

  it("leaves a rotation that the cluster has not had to the next run", async () => {
    const stack = await given();
    const rotating = small({ stack: "other", cluster: { adopt: true, rotate: { ca: "1" } } });
    const ca = () => stack.host("h1").files.get("/etc/kubernetes/pki/ca.crt")!.content;
    const old = ca();
    expect(await stack.up(rotating)).to.deep.equal([]);
    await stack.up(rotating);
    expect(ca()).not.to.equal(old);
  });

  it("is refused if kube-proxy's settings cannot be read", async () => {
    const stack = await given();
    stack.world.objects.get(`${CONFIG_MAPS}/kube-proxy`)!.data = { "config.conf": "mode: [ipvs\n" };
    expect((await refusal(stack, adopt)).message).to.include("is not valid YAML");
  });

  it("lets the cluster run on, if a destroy follows before it has ended", async () => {
    const stack = await given();
    stack.faults = { killsAfter: (script) => script.includes("kubelet-inherited.json.draft") };
    await refusal(stack, adopt);
    expect(await stack.destroy()).to.deep.equal([]);
  });
});
