import { expect } from "chai";
import { publicKeyOf } from "../../provider/clients/x509";
import { certificatesIn } from "../../provider/config/values/credentials";
import type { Bag } from "../../provider/config/values/objects";
import { ENCRYPTION_FILE } from "../../provider/stored/credentials";
import { keysOn } from "../fake/secrets";
import type { FakeStack } from "../fake/stack";
import { encryptedWith } from "../support/encryption";
import { a, b, itIsSafe, program, refusal, runningCluster, small } from "./support";

const pair = (cluster: Bag = {}) => program({ controlPlanes: { a, b }, workers: {}, cluster });
const restarts = (hosts: string[], ...pods: string[]) =>
  hosts.flatMap((host) => pods.map((pod) => `${host}: restart ${pod}`));
const apiServers = restarts(["h1", "h2"], "kube-apiserver");

/** Each API server reads what is stored, and what any of them would write. */
function secretIsReadable(stack: FakeStack) {
  const all = ["h1", "h2"].map((name) => keysOn(stack.host(name)).map(({ prefix }) => prefix));
  for (const own of all)
    expect(own).to.include.members([stack.world.secretPrefix ?? "", ...all.map(([first]) => first)]);
}

async function encrypted() {
  const stack = await runningCluster(pair());
  await stack.up(pair({ encryptSecrets: true }));
  return stack;
}

describe("encryptSecrets", () => {
  const both = [...apiServers, "rewrite the Secret"];

  describe("turned on", () =>
    itIsSafe({
      given: () => runningCluster(pair()),
      run: (stack) => stack.up(pair({ encryptSecrets: true })),
      events: [...apiServers, ...both, "compact", "h1: defragment", "compact", "h2: defragment"],
      always: secretIsReadable,
      skipsReads: true,
    }));

  describe("given a new key", () =>
    itIsSafe({
      given: encrypted,
      run: (stack) => stack.up(pair({ encryptSecrets: true, rotate: { encryptionKey: "1" } })),
      events: [...apiServers, ...both, ...apiServers],
      always: secretIsReadable,
    }));

  describe("turned off", () =>
    itIsSafe({
      given: encrypted,
      run: (stack) => stack.up(pair({ encryptSecrets: false })),
      events: [...both, ...apiServers],
      always: secretIsReadable,
      skipsReads: true,
    }));

  it("stays on when the argument is taken out, and then refuses a file of the user's own", async () => {
    const stack = await encrypted();
    const { secretPrefix } = stack.world;
    await stack.up(pair());
    expect([stack.world.secretPrefix, stack.host("h1").files.has(ENCRYPTION_FILE)]).to.deep.equal([secretPrefix, true]);
    const { message } = await refusal(stack, () => stack.up(pair(encryptedWith("one"))));
    expect(message).to.include("Take that flag out");
  });

  for (const isOn of [false, true])
    it(`forgets a ${!isOn} that is taken out after a pause held it back`, async () => {
      const stack = await runningCluster(small({ cluster: { encryptSecrets: isOn } }));
      const { secretPrefix } = stack.world;
      await stack.up(small({ cluster: { encryptSecrets: !isOn, paused: true } }));
      expect([await stack.up(small()), stack.world.secretPrefix]).to.deep.equal([[], secretPrefix]);
    });

  it("leaves no controller manager backing off", async () => {
    const stack = await runningCluster(small({ cluster: { encryptSecrets: true } }));
    stack.host("h1").controllerManager = "fragile";
    await stack.up(small({ cluster: { encryptSecrets: true, rotate: { encryptionKey: "1" } } }));
    expect(stack.host("h1").controllerManager).to.equal("fragile");
  });

  it("changes nothing while a control plane is down", async () => {
    const stack = await runningCluster();
    stack.host("h3").isUp = false;
    const { message, events } = await refusal(stack, () => stack.up(program({ cluster: { encryptSecrets: true } })));
    expect(events).to.deep.equal([]);
    expect(message).to.include("That needs every control plane");
  });

  it("keeps Secrets encrypted when a failed takeover is reverted, and refuses the run", async () => {
    const own = pair(encryptedWith("one", "identity"));
    const stack = await runningCluster(own);
    stack.host("h2").failsJob = /encryption/;
    await refusal(stack, () => stack.up(pair({ encryptSecrets: true })));
    stack.host("h2").failsJob = undefined;
    const { message, events } = await refusal(stack, () => stack.up(own));
    expect(message).to.include("Take that flag out");
    expect(events).to.deep.equal([]);
  });

  it("finishes a failed first encryption whose edit is reverted, and goes back only when told to", async () => {
    const stack = await runningCluster(pair());
    stack.host("h2").failsJob = /encryption/;
    await refusal(stack, () => stack.up(pair({ encryptSecrets: true })));
    stack.host("h2").failsJob = undefined;
    await stack.up(pair());
    expect(stack.world.secretPrefix).to.include("secretbox");
    await stack.up(pair({ encryptSecrets: false }));
    secretIsReadable(stack);
    expect(stack.host("h1").files.has(ENCRYPTION_FILE)).to.equal(false);
  });
});

describe("rotate.ca", () => {
  const casOn = (stack: FakeStack, host: string) =>
    certificatesIn(stack.host(host).files.get("/etc/kubernetes/pki/ca.crt")!.content);
  const rotated = (rotate: Bag) => small({ cluster: { rotate } });
  const [etcd, api, manager, scheduler] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
  ] as const;
  const trust = ["h1: back up", ...restarts(["h1"], etcd, api, manager)];
  const reissue = [...restarts(["h1"], manager, scheduler), ...restarts(["h1", "h4"], "kubelet")];
  const drop = [...restarts(["h1"], etcd, api, manager, scheduler), "h1: back up"];

  itIsSafe({
    given: () => runningCluster(small()),
    run: (stack) => stack.up(rotated({ ca: "1" })),
    events: [...trust, ...reissue, ...drop],
    always: (stack) => void expect(casOn(stack, "h4")).to.include(casOn(stack, "h1")[0]),
    skipsReads: true,
  });

  it("only adds the new CA while a worker is down, and finishes once it is back", async () => {
    const stack = await runningCluster(small());
    stack.host("h4").isUp = false;
    expect(await stack.up(rotated({ ca: "1" }))).to.deep.equal(trust);
    expect(stack.warnings.join()).to.include("STILL ACCEPTS ITS OLD CAS, since w cannot be reached");
    stack.host("h4").isUp = true;
    expect(await stack.up(rotated({ ca: "1" }))).to.deep.equal([...reissue, ...drop]);
    expect(casOn(stack, "h4")).to.deep.equal(casOn(stack, "h1")).and.have.length(1);
  });

  it("refuses every run while one is unfinished, and its value is taken out", async () => {
    const stack = await runningCluster(small());
    await stack.up(rotated({ ca: "1", keepOldCa: true }));
    const { message, events } = await refusal(stack, () => stack.up(small()));
    expect(message).to.match(/still accepts its old CAs[^]*Give rotate.ca its last value, or a new one/);
    expect(events).to.deep.equal([]);
  });

  it("does nothing for a new cluster's value, nor for one that comes back", async () => {
    const stack = await runningCluster(rotated({ ca: "0" }));
    await stack.up(rotated({ ca: "1" }));
    expect(await stack.up(rotated({ ca: "0" }))).to.deep.equal([]);
  });
});

describe("rotate.serviceAccountKey", () => {
  const both = restarts(["h1"], "kube-apiserver", "kube-controller-manager");
  const fileOf = (stack: FakeStack, name: string) => stack.host("h1").files.get(`/etc/kubernetes/pki/${name}`)!.content;
  itIsSafe({
    given: () => runningCluster(small({ workers: {} })),
    run: (stack) => stack.up(small({ workers: {}, cluster: { rotate: { serviceAccountKey: "1" } } })),
    events: ["h1: back up", "h1: restart kube-apiserver", ...both, ...both, "h1: back up"],
    always: (stack) => void expect(fileOf(stack, "sa.pub")).to.include(publicKeyOf(fileOf(stack, "sa.key"))),
    skipsReads: true,
  });
});
