// An upgrade's risks, and its way back.
import { expect } from "chai";
import type { Bag } from "../../provider/config/values/objects";
import type { Program } from "../fake/engine";
import { store } from "../fake/kubernetes";
import { FakeStack } from "../fake/stack";
import { upAsAsked } from "./rules";
import { a, b, c, itIsSafe, program, refusal, runningCluster, w } from "./support";

const at = (version: string, more: Bag = {}, edit: Partial<Program> = {}) =>
  program({ controlPlanes: { a, b }, ...edit, cluster: { version, ...more } });
const [OLD, NEW] = ["1.34.3", "1.35.1"];
const EMULATING = at(NEW, { emulate: "1.34" });
const restarts = (host: string) =>
  ["apiserver", "controller-manager", "scheduler"].map((pod) => `${host}: restart kube-${pod}`);

/** Such as "h1 1.35.1 as 1.34", and each kubelet's release. */
function releases({ world }: FakeStack) {
  return world.hosts.flatMap(({ name, files, kubeletVersion }) => {
    const manifest = files.get("/etc/kubernetes/manifests/kube-apiserver.yaml")?.content ?? "";
    const [image, emulated] = [/kube-apiserver:v([\d.]+)/, /emulated-version=([\d.]+)/].map(
      (sign) => sign.exec(manifest)?.[1],
    );
    return kubeletVersion ? [name, kubeletVersion, image, emulated && `as ${emulated}`].filter(Boolean).join(" ") : [];
  });
}
const settledAt = (version: string) => [`h1 ${version} ${version}`, `h2 ${version} ${version}`, `h4 ${version}`];
const WHILE_EMULATING = [`h1 ${OLD} ${NEW} as 1.34`, `h2 ${OLD} ${NEW} as 1.34`, `h4 ${OLD}`];

async function emulatingCluster() {
  const stack = await runningCluster(at(OLD));
  await stack.up(EMULATING);
  stack.world.events.length = 0;
  return stack;
}

/** The stack as each kill of the run leaves it. */
async function killsOf(start: FakeStack, edited: Program) {
  const [stack, found] = [start.clone(), new Map<number, FakeStack>()];
  stack.faults.killsAfter = () => !found.set(stack.world.events.length, stack.clone());
  await stack.up(edited);
  return [...found.values()];
}

describe("an upgrade under emulate", () => {
  describe("restarts three pods on each control plane, and nothing else", () =>
    itIsSafe({
      given: () => runningCluster(at(OLD)),
      run: (stack) => stack.up(EMULATING),
      events: ["h1: back up", ...restarts("h1"), ...restarts("h2")],
      skipsReads: true,
    }));

  it("has nothing left to do in a second run", async () => {
    const stack = await emulatingCluster();
    expect(releases(stack)).to.deep.equal(WHILE_EMULATING);
    expect(await stack.summary(EMULATING)).to.deep.equal([]);
    expect(await stack.up(at(NEW, { emulate: "v1.34.3" }))).to.deep.equal([]);
  });

  for (const [title, back] of Object.entries({ "with emulate": at(OLD, { emulate: "1.34" }), "without it": at(OLD) }))
    it(`is undone from wherever it was killed, by putting version back ${title}`, async () => {
      for (const stack of [...(await killsOf(await runningCluster(at(OLD)), EMULATING)), await emulatingCluster()]) {
        expect(await upAsAsked(stack, back)).to.equal(undefined);
        expect(releases(stack)).to.deep.equal(settledAt(OLD));
      }
    });

  it("is finished by taking emulate out, and cannot be emulated again once that has begun", async () => {
    for (const stack of await killsOf(await emulatingCluster(), at(NEW))) {
      if (stack.world.events.includes("h1: upgrade apply"))
        expect(await upAsAsked(stack.clone(), EMULATING).catch((error: Error) => error.message)).to.match(
          /with no emulate|comes too late/,
        );
      expect(await upAsAsked(stack, at(NEW))).to.equal(undefined);
      expect(releases(stack)).to.deep.equal(settledAt(NEW));
    }
  });

  it("gives a new node the release that the others run", async () => {
    const stack = await emulatingCluster();
    await stack.up(at(NEW, { emulate: "1.34" }, { controlPlanes: { a, b, c }, workers: { w, x: { host: "h5" } } }));
    expect(releases(stack)).to.include.members([`h3 ${OLD} ${NEW} as 1.34`, `h5 ${OLD}`]);
  });

  it("can follow a plain upgrade that has failed, though the Hosts have its version", async () => {
    const stack = await runningCluster(at(OLD));
    stack.host("h1").failsJob = /upgrade\.yaml/;
    await refusal(stack, () => stack.up(at(NEW)));
    stack.host("h1").failsJob = undefined;
    await stack.up(EMULATING);
    expect(releases(stack)).to.deep.equal(WHILE_EMULATING);
  });

  it("does not take a patch release that was only staged for the one that runs", async () => {
    const stack = await runningCluster(at(OLD));
    stack.host("h1").failsJob = /upgrade\.yaml/;
    await refusal(stack, () => stack.up(at("1.34.4")));
    expect((await refusal(stack, () => stack.preview(EMULATING))).message).to.include(`Write emulate: "${OLD}"`);
  });

  it("goes through upgradeVia first", async () => {
    const stack = await runningCluster(at("1.33.1"));
    await stack.up(at(NEW, { emulate: "1.34", upgradeVia: [OLD] }));
    expect(releases(stack)).to.deep.equal(WHILE_EMULATING);
  });

  const refused: [string, Bag, RegExp][] = [
    ["a release two before", { emulate: "1.33" }, /can act only as the minor release before it. Write "1.34"/],
    ["a number", { emulate: 1.34 }, /must be in quotes/],
    [
      "the flag beside it",
      { emulate: "1.34", scheduler: { extraArgs: ["--emulated-version=1.34"] } },
      /Remove that flag/,
    ],
  ];
  for (const [title, more, message] of refused)
    it(`refuses ${title}`, async () => {
      const stack = await runningCluster(at(OLD));
      expect((await refusal(stack, () => stack.preview(at(NEW, more)))).message).to.match(message);
    });

  it("asks a new cluster for the patch release", async () => {
    expect((await refusal(new FakeStack(), (stack) => stack.preview(EMULATING))).message).to.include(
      "Write it in full",
    );
  });
});

describe("a patch release", () => {
  it("goes back, also from wherever its upgrade was killed", async () => {
    const start = await runningCluster(at(OLD));
    const finished = start.clone();
    await finished.up(at("1.34.4"));
    expect((await finished.summary(at(OLD))).join(" ")).to.include(`downgrade the control planes to ${OLD}`);
    for (const stack of [...(await killsOf(start, at("1.34.4"))), finished]) {
      expect(await upAsAsked(stack, at(OLD))).to.equal(undefined);
      expect(releases(stack)).to.deep.equal(settledAt(OLD));
    }
  });

  it("must be back before the endpoint moves, and the refusal's advice gets there", async () => {
    const moved = at(OLD, { endpoint: "10.213.0.3:8443" });
    const refused = [];
    for (const stack of await killsOf(await runningCluster(at(OLD)), at("1.34.4"))) {
      if (!(await upAsAsked(stack, moved))?.includes("Put endpoint back")) continue;
      refused.push(stack);
      expect([await upAsAsked(stack, at(OLD)), await upAsAsked(stack, moved)]).to.deep.equal([undefined, undefined]);
      expect(releases(stack)).to.deep.equal(settledAt(OLD));
    }
    expect(refused).not.to.have.length(0);
  });
});

describe("the risks of an upgrade", () => {
  async function withBudget() {
    const stack = await runningCluster(at(OLD));
    const budget = {
      metadata: { name: "app", namespace: "default" },
      spec: { selector: {} },
      status: { desiredHealthy: 1, expectedPods: 1 },
    };
    store(stack.world, "/apis/policy/v1/poddisruptionbudgets", budget);
    return stack;
  }

  it("stop the run, until they are accepted", async () => {
    const stack = await withBudget();
    const { message, events } = await refusal(stack, () => stack.up(at(NEW)));
    expect(message).to.include("- budget/default/app: ");
    expect(events).to.deep.equal([]);
    expect(
      (await refusal(stack, () => stack.up(at(NEW, { acceptRisks: ["budget/default/ap"] })))).events,
    ).to.deep.equal([]);
    await stack.up(at(NEW, { acceptRisks: ["budget/default"] }));
    expect(releases(stack)).to.deep.equal(settledAt(NEW));
  });

  it("are judged by the same edit's drain settings", async () => {
    const stack = await withBudget();
    await stack.up(at(NEW, { nodeDefaults: { drain: { onTimeout: "force" } } }));
    expect(releases(stack)).to.deep.equal(settledAt(NEW));
  });

  it("do not stop an upgrade that has begun", async () => {
    const stack = await withBudget();
    stack.faults.killsAfter = () => stack.world.events.includes("h1: upgrade apply");
    await refusal(stack, () => stack.up(at(NEW, { acceptRisks: ["budget"] })));
    await stack.up(at(NEW));
    expect(releases(stack)).to.deep.equal(settledAt(NEW));
  });
});
