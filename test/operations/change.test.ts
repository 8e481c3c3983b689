import { expect } from "chai";
import type { FakeStack } from "../fake/stack";
import { a, addFlagByHand, b, c, itIsSafe, program, refusal, runningCluster, small, w } from "./support";

describe("changing a flag", () => {
  const cluster = { scheduler: { extraArgs: ["--v=2"] } };
  itIsSafe({
    given: () => runningCluster(small()),
    run: (stack) => stack.up(small({ cluster })),
    events: ["h1: restart kube-scheduler"],
  });

  it("restarts one control plane after another", async () => {
    const events = await (await runningCluster()).up(program({ cluster }));
    expect(events).to.deep.equal(["h1", "h2", "h3"].map((host) => `${host}: restart kube-scheduler`));
  });

  it("restarts no etcd member while another is down", async () => {
    const stack = await runningCluster();
    stack.host("h3").isUp = false;
    const etcd = { ...(program().cluster!.etcd as object), extraArgs: ["--log-level=warn"] };
    const { message, events } = await refusal(stack, () => stack.up(program({ cluster: { etcd } })));
    expect(events).to.deep.equal([]);
    expect(message).to.include("quorum");
  });
});

describe("upgrading", () => {
  const cluster = { version: "1.34.4" };
  const upgrade = (stack: FakeStack) => stack.up(program({ cluster }));
  const kubeletOf = (host: string, ...drain: string[]) =>
    ["beforeDrain hook", "cordon", ...drain, "upgrade kubelet", "uncordon"].map((event) => `${host}: ${event}`);

  describe("a control plane and a worker", () => {
    itIsSafe({
      given: () => runningCluster(small()),
      run: (stack) => stack.up(small({ cluster })),
      events: ["h1: back up", "h1: upgrade apply", ...kubeletOf("h1"), ...kubeletOf("h4", "evict")],
    });
  });

  describe("two control planes", () => {
    const two = { controlPlanes: { a, b }, workers: {} };
    itIsSafe({
      given: () => runningCluster(program(two)),
      run: (stack) => stack.up(program({ ...two, cluster })),
      events: ["h1: back up", "h1: upgrade apply", "h2: upgrade node", ...kubeletOf("h1"), ...kubeletOf("h2")],
      skipsReads: true,
    });
  });

  it("does not begin while a control plane is down", async () => {
    const stack = await runningCluster();
    stack.host("h3").isUp = false;
    expect((await refusal(stack, upgrade)).events).to.deep.equal([]);
  });

  it("does not begin without its backup", async () => {
    const stack = await runningCluster();
    stack.host("h1").failsJob = /take_backup/;
    expect((await refusal(stack, upgrade)).events).to.deep.equal([]);
  });
});

describe("repairing a worker", () => {
  const repairs = {
    restart: ["restart services"],
    reboot: ["reboot"],
    rejoin: [
      "beforeDrain hook",
      "cordon",
      "evict",
      "beforeReset hook",
      "reset",
      "delete Node",
      "beforeJoin hook",
      "join",
      "afterJoin hook",
    ],
  };
  for (const [remediation, events] of Object.entries(repairs))
    describe(`by ${remediation}`, () => {
      const checked = small({ workers: { w: { ...w, healthCheck: { remediation } } } });
      itIsSafe({
        async given() {
          const stack = await runningCluster(checked);
          stack.host("h4").isKubeletStopped = true;
          await stack.refresh();
          return stack;
        },
        run: (stack) => stack.up(checked),
        events: events.map((event) => `h4: ${event}`),
      });
    });
});

describe("repairing a control plane", () => {
  it("does not erase one that could not join again", async () => {
    const checked = program({ controlPlanes: { a, b, c: { ...c, healthCheck: { remediation: "rejoin" } } } });
    const stack = await runningCluster(checked);
    for (const name of ["h1", "h2"]) addFlagByHand(stack, name, "--audit-log-path=-");
    stack.host("h3").isKubeletStopped = true;
    await stack.refresh();
    expect(await stack.up(checked)).to.deep.equal([]);
    expect(stack.warnings.join()).to.match(/Not repaired\..*added by hand/);
  });
});

describe("upgrading through several releases", () => {
  const from = (version: string, more = {}) => small({ cluster: { version, ...more } });
  const upgradeVia = ["1.32.1", "1.33.1", "1.34.1"];
  const step = ["h1: back up", "h1: upgrade apply"];
  const kubelets = (...drain: string[]) =>
    ["h1", "h4"].flatMap((host) =>
      ["beforeDrain hook", "cordon", ...(host === "h4" ? drain : []), "upgrade kubelet", "uncordon"].map(
        (event) => `${host}: ${event}`,
      ),
    );

  describe("four of them, with one stop for the kubelets", () => {
    itIsSafe({
      given: () => runningCluster(from("1.31.1")),
      run: (stack) => stack.up(from("1.35.1", { upgradeVia })),
      events: [...step, ...step, ...step, ...kubelets("evict"), ...step, ...kubelets()],
      skipsReads: true,
    });
  });

  it("does not begin while a kubelet could not follow", async () => {
    const stack = await runningCluster(from("1.31.1"));
    stack.host("h4").isKubeletStopped = true;
    const { message, events } = await refusal(stack, () => stack.up(from("1.35.1", { upgradeVia })));
    expect(message).to.include("the kubelet of h4 is 1.31.1");
    expect(events).to.deep.equal([]);
  });
});
