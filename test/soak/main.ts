// Has a seeded random operator work on one cluster, and checks after each step that nothing was lost.
import { parseArgs } from "node:util";
import { expect } from "chai";
import type { LabHost } from "../lab/host";
import { bootHosts, startLab, stopLab } from "../lab/lab";
import { eventually } from "../lab/wait";
import { ASKS_AGAIN, REFUSALS } from "../operations/rules";
import { expectMarker, writeMarker } from "../support/marker";
import { program, type Spec } from "../support/program";
import { etcdMembers, leftovers, Scenario } from "../support/scenario";
import { DESTROY, Stack, UP } from "../support/stack";
import { type Model, type Move, type Node, Operator, type Slip } from "./operator";

const { values } = parseArgs({
  options: {
    seed: { type: "string", default: "1" },
    steps: { type: "string", default: "25" },
    "control-planes": { type: "string", default: "1" },
  },
});
const [seed, steps, controlPlanes] = [values.seed, values.steps, values["control-planes"]].map(Number) as [
  number,
  number,
  number,
];

/** Any reset would erase these. */
const DECOYS = ["/etc/kubernetes/pki/decoy", "/var/lib/kubelet/decoy"];
const lab = new Scenario();
let hosts: LabHost[];
/** The state and the program after each earlier step. */
const states: { state: string; model: Model }[] = [];

const hostOf = ({ machine }: { machine: number }) => hosts[machine - 1]!;
const aliasOf = (host: LabHost) => host.address.replace(/\d+$/, "1$&");
const outside = (...models: Model[]) =>
  hosts.filter((host) => !models.some(({ nodes }) => nodes.some((node) => hostOf(node) === host)));

async function powerOn(host: LabHost) {
  await host.booted();
  await host.run(`ip addr replace ${aliasOf(host)}/32 dev eth0`);
}

function specOf({ cluster, nodes, verbosity, users, rotate, label }: Model, more: Record<string, object> = {}): Spec {
  const specs = (list: Node[]) =>
    Object.fromEntries(
      list.map((node) => [
        node.name,
        {
          host: node.isAliased ? aliasOf(hostOf(node)) : hostOf(node),
          nodeIp: hostOf(node).address,
          labels: label && { label },
          ...more[node.name],
        },
      ]),
    );
  return {
    name: cluster,
    cluster: { scheduler: { extraArgs: [`--v=${verbosity}`] }, encryptSecrets: true, rotate },
    after: users.map((user) => `new ClusterUser("${user}", { cluster, roles: [{ clusterRole: "view" }] });`).join(""),
    controlPlanes: specs(nodes.filter((node) => node.isControlPlane)),
    workers: specs(nodes.filter((node) => !node.isControlPlane)),
  };
}

/** Unset if the run has ended before it printed that many lines. */
async function runUntil(lines: number) {
  const run = lab.stack.start(...UP);
  return run.printed(new RegExp(`^(.*\\n){${lines}}`)).then(
    () => run,
    () => undefined,
  );
}

const expectRefusal = (error: Error) => void expect(error.message).to.match(REFUSALS);

/** Runs `pulumi up` again as often as it asks for that. */
async function upAsAsked(spec: Spec, ...args: string[]) {
  for (let runs = 0; runs < 3; runs++) {
    const output = await lab
      .up(spec, ...args)
      .catch((error: Error) => (ASKS_AGAIN.test(error.message) ? error.message : Promise.reject(error)));
    if (!ASKS_AGAIN.test(output)) return;
  }
  expect.fail("A third run still asks for another.");
}

/** The slip itself may fail or succeed. What counts is the cluster afterwards. */
async function commit(slip: Slip, now: Model, next: Model): Promise<unknown> {
  const { stack } = lab;
  const attempt = (...args: string[]) => stack.start(...args).finished;
  lab.edit(specOf(next));
  switch (slip.kind) {
    case "kill the run":
    case "kill and revert": {
      const run = await runUntil(slip.afterLines);
      await run?.kill().catch(() => undefined);
      await stack.cancel();
      // The run may be refused, and then the killed edit goes on.
      return slip.kind === "kill and revert" && upAsAsked(specOf(now)).catch(expectRefusal);
    }
    case "overlap two runs": {
      const first = await runUntil(slip.afterLines);
      await stack.cancel();
      await first?.signal("STOP").catch(() => undefined);
      await attempt(...UP);
      await first?.signal("CONT").catch(() => undefined);
      await first?.finished;
      // The first run has written its own state last.
      return upAsAsked(specOf(next), "--refresh");
    }
    case "target only":
      return attempt(...UP, "--target", await stack.urnOf("Host", slip.node));
    case "target-replace":
    case "replace": {
      const urns = (await stack.resources()).map(({ urn }) => urn).sort();
      const urn = urns[slip.resource % urns.length]!;
      console.log(`      ${urn}`);
      return attempt(...UP, `--${slip.kind}`, urn);
    }
    case "destroy a worker's Host":
      return attempt(...DESTROY, "--target", await stack.urnOf("Host", slip.node), "--target-dependents");
    case "fail a new name's Host": {
      const nodes = now.nodes.map((node) => (node.name === slip.node ? { ...node, name: "typo" } : node));
      lab.edit(specOf({ ...now, nodes }, { typo: { ssh: { privateKey: { env: "UNSET_KEY" } } } }));
      return expect(await stack.failedUp("--continue-on-error")).not.to.match(
        /TypeError|This is a bug|unexpected unknown/,
      );
    }
    case "cut the power":
      await hostOf(slip).reboot();
      await powerOn(hostOf(slip));
      return eventually("the cluster", async () => Object.values(await lab.kube.readiness()).every(Boolean), 300);
    case "lose the machine":
      await hostOf(slip).destroy();
      await lab.up();
      return powerOn(await hostOf(slip).create());
    case "bad flag":
      return lab.edit({ cluster: { scheduler: { extraArgs: ["--v=nope"] } } }).failedUp();
    case "throw":
      return stack.write(program(lab.spec).replace(/^nodes.*\n/m, '$& throw new pulumi.RunError("slip");')).failedUp();
    case "stale state":
    case "stale state and program": {
      const { state, model } = states.at(-3) ?? states[0]!;
      await stack.import(state);
      if (slip.kind === "stale state and program")
        await lab.edit(specOf({ ...model, label: "old" })).start(...UP).finished;
      return upAsAsked(specOf(next), "--refresh");
    }
    case "try":
      lab.edit(specOf(slip.edit));
      return attempt(...UP);
  }
}

async function check(model: Model, id: string) {
  const members = model.nodes.filter((node) => node.isControlPlane).map(hostOf);
  const namesOf = (list: LabHost[]) => list.map(({ name }) => name).sort();
  expect((await lab.stack.outputs()).id, "the cluster's id").to.equal(id);
  for (const host of members) {
    await expectMarker(lab.kube.through(host));
    expect(await etcdMembers(host), `etcd, from ${host.name}`).to.deep.equal(namesOf(members));
  }
  const ready = Object.fromEntries(namesOf(model.nodes.map(hostOf)).map((name) => [name, true]));
  await eventually("every Node to be Ready, and no other to exist", async () =>
    expect(await lab.kube.readiness()).to.deep.equal(ready),
  );
  const bindings = await lab.kube.do("get clusterrolebindings -o name");
  expect(bindings.match(/(?<=pulumi-user-)n\d+/g) ?? [], "the users").to.have.members(model.users);
  await lab.expectSettled();
}

async function step(now: Model, { next, slip }: Move, id: string) {
  const bystanders = outside(now, next, ...(slip?.kind === "try" ? [slip.edit] : []));
  for (const host of bystanders) for (const path of DECOYS) await host.write(path, "");
  if (slip) await commit(slip, now, next);
  await upAsAsked(specOf(next));
  await check(next, id);
  for (const host of outside(next)) {
    const expected = bystanders.includes(host) ? DECOYS.join("\n") : "";
    expect(await leftovers(host), `${host.name}, which is outside the program`).to.equal(expected);
    await host.run(`rm -f ${DECOYS.join(" ")}`);
  }
}

async function main() {
  await startLab();
  hosts = await bootHosts(controlPlanes + 2);
  await Promise.all(hosts.map(powerOn));
  lab.stack = await Stack.create();
  const operator = new Operator(seed, hosts.length, controlPlanes, ["encryptionKey", "kubeconfig"]);
  let model = operator.first();
  await lab.up(specOf(model));
  await writeMarker(lab.kube);
  const id = (await lab.stack.outputs()).id!;
  for (let count = 1; count <= steps; count++) {
    states.push({ state: await lab.stack.exported(), model });
    const move = operator.next(model);
    const slip = move.slip && move.slip.kind !== "try" ? `; ${Object.values(move.slip).join(" ")}` : "";

    console.log(`${String(count).padStart(3)}. [${Math.round(process.uptime())} s] ${move.title}${slip}`);
    await step(model, move, id);
    model = move.next;
  }
  await lab.stack.destroy();
  for (const host of hosts) expect(await leftovers(host), `${host.name}, after the destroy`).to.equal("");
  console.log(`Seed ${seed}: ${steps} passed, 0 failed`);
}

void main()
  .catch((error: unknown) => {
    console.error(error, `\nReplay: npm run test:soak -- --seed ${seed} --control-planes ${controlPlanes}`);
    process.exitCode = 1;
  })
  .finally(async () => {
    if (process.env.LAB_KEEP) return console.log(`The lab is still up, with its stack in ${lab.stack.dir}`);
    lab.stack?.remove();
    await stopLab();
  });
