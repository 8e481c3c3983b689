// Runs an operation on fake hosts: to its end, killed after each change that it makes, and with each of its reads failing.
import { expect } from "chai";
import { parse, stringify } from "yaml";
import { DEBIAN_ETCD_TAG } from "../lab/releases";
import type { Program } from "../fake/engine";
import { FakeStack } from "../fake/stack";

const hook = { note: { run: "true" } };
const hooks = { beforeJoin: hook, afterJoin: hook, beforeDrain: hook, beforeReset: hook };

/** The clock is fake, but each poll costs real time. */
const timeouts = { connect: "1s", retry: "2s", command: "5s" };

export const [a, b, c, w] = [{ host: "h1" }, { host: "h2" }, { host: "h3" }, { host: "h4" }];

/** Three control planes and a worker, or what `edit` makes of them. h5 is spare. */
export const program = ({ cluster, ...edit }: Partial<Program> = {}): Program => ({
  controlPlanes: { a, b, c },
  workers: { w },
  ...edit,
  cluster: { etcd: { imageTag: DEBIAN_ETCD_TAG }, nodeDefaults: { hooks }, timeouts, ...cluster },
});

/** One control plane and a worker. A test that repeats a run hundreds of times starts from as little as it can. */
export const small = (edit: Partial<Program> = {}): Program => program({ controlPlanes: { a }, ...edit });

const built = new Map<string, FakeStack>();

/** A copy of the stack that a program builds. */
export async function runningCluster(from = program()): Promise<FakeStack> {
  const key = JSON.stringify(from);
  if (!built.has(key)) {
    const stack = new FakeStack();
    await stack.up(from);
    built.set(key, stack);
  }
  return built.get(key)!.clone();
}

export function addFlagByHand(stack: FakeStack, host: string, flag: string): void {
  const [{ files }, path] = [stack.host(host), "/etc/kubernetes/manifests/kube-apiserver.yaml"];
  const pod = parse(files.get(path)!.content) as { spec: { containers: { command: string[] }[] } };
  pod.spec.containers[0]!.command.push(flag);
  files.get(path)!.content = stringify(pod);
}

/** The message of a run that must fail, and what the run did first. */
export async function refusal(stack: FakeStack, run: (stack: FakeStack) => Promise<unknown>) {
  const start = stack.world.events.length;
  const message = await run(stack).then(
    () => expect.fail("The run should have failed."),
    (error: Error) => error.message,
  );
  return { message, events: stack.world.events.slice(start) };
}

const destructive = (events: string[]) =>
  events.filter((event) => /reset$|leave etcd|init|swap data|delete Node|release/.test(event));

/** Where a run leaves the cluster, without what differs from run to run. */
const outcomeOf = ({ world, state }: FakeStack) => ({
  etcd: [...world.etcd].sort(),
  nodes: [...world.objects.values()]
    .flatMap(({ kind, metadata, spec }) =>
      kind === "Node" ? `${metadata.name}${spec?.unschedulable ? " cordoned" : ""}` : [],
    )
    .sort(),
  members: world.hosts.flatMap(({ name, files, kubeletVersion }) =>
    files.has("/etc/kubernetes/kubelet.conf") ? `${name} ${kubeletVersion}` : [],
  ),
  claimed: world.hosts.flatMap(({ name, files }) => (files.has("/var/lib/pulumi-kubeadm/record.json") ? name : [])),
  resources: state.map(({ urn }) => urn).sort(),
});

export interface Case {
  /** The stack just before the run. By default, `runningCluster`. */
  given?: () => Promise<FakeStack>;
  run: (stack: FakeStack) => Promise<string[]>;
  /** What the run does, in order. */
  events: string[];
  /** Another case fails the same reads, on fewer hosts. */
  skipsReads?: boolean;
  /** Checks what must hold wherever the run is killed or fails, and at its end. */
  always?: (stack: FakeStack) => void;
}

/** Any other error would be a fault in the provider, and not the one that the test made. */
const expectHostError = (error: Error) =>
  expect(error.message).not.to.match(/TypeError|is not a function|Cannot read properties/);

/** Declares the three tests of an operation. */
export function itIsSafe({ given = runningCluster, run, events, skipsReads, always }: Case): void {
  let start: FakeStack;
  let expected: ReturnType<typeof outcomeOf>;
  let done: string[];
  const reads = new Set<string>();
  let changes = 0;

  /** Calls `onChange` after each script that is not a read. */
  function watchChanges(stack: FakeStack, onChange: () => boolean, onRead: (read: string) => void = () => undefined) {
    let isRead = false;
    stack.faults = {
      mayRead: ({ name }, script) => (onRead(`${name} ${script}`), (isRead = true)),
      killsAfter(script) {
        const isChange = !isRead && !/Job=not started|tail -c 16000|clusterId/.test(script.slice(0, 300));
        isRead = false;
        return isChange && onChange();
      },
    };
  }

  async function expectRecovery(stack: FakeStack, fault: string) {
    always?.(stack);
    await run(stack).catch((error: Error) => expect.fail(`After ${fault}: ${error.message}`));
    always?.(stack);
    expect(outcomeOf(stack), fault).to.deep.equal(expected);
    expect(destructive(events), fault).to.include.members(destructive(stack.world.events));
    expect(stack.world.events.filter((event) => event.includes("init")).length, fault).to.be.below(2);
  }

  before(async () => {
    start = await given();
    const stack = start.clone();
    watchChanges(
      stack,
      () => ++changes < 0,
      (read) => reads.add(read),
    );
    done = await run(stack);
    expected = outcomeOf(stack);
  });

  it("goes in order", () => void expect(done).to.deep.equal(events));

  it("resumes, wherever it was killed", async () => {
    expect(changes).to.be.above(0);
    for (let last = 1; last <= changes; last++) {
      const stack = start.clone();
      let count = 0;
      watchChanges(stack, () => ++count === last);
      await refusal(stack, run);
      await expectRecovery(stack, `a kill after change ${last}`);
    }
  });

  if (skipsReads) return;
  it("destroys nothing else when a read fails, and ends once it works again", async () => {
    expect(reads.size).to.be.above(0);
    for (const read of reads) {
      const stack = start.clone();
      stack.faults = { mayRead: ({ name }, script) => `${name} ${script}` !== read };
      const hasEnded = await run(stack).then(
        () => true,
        (error: Error) => void expectHostError(error),
      );
      const fault = `the failed read ${read.slice(0, 300)}`;
      if (hasEnded) expect(destructive(events), fault).to.include.members(destructive(stack.world.events));
      else await expectRecovery(stack, fault);
    }
  });
}
