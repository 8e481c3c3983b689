// The random operator of test/soak, on fake hosts. `SOAK_STEPS` and `SOAK_SEED` give it a longer or another run.
import { expect } from "chai";
import type { Program, State } from "../fake/engine";
import { FakeStack } from "../fake/stack";
import { type Model, type Move, Operator, type Slip } from "../soak/operator";
import { upAsAsked, usersWithAccess } from "./rules";
import { program } from "./support";

const [steps, seed] = [Number(process.env.SOAK_STEPS ?? 60), Number(process.env.SOAK_SEED ?? 1)];

function programOf({ cluster, nodes, verbosity, users, rotate, label }: Model): Program {
  const specs = (isControlPlane: boolean) =>
    Object.fromEntries(
      nodes
        .filter((node) => node.isControlPlane === isControlPlane)
        .map(({ name, machine }) => [name, { host: `h${machine}`, labels: label && { label } }]),
    );
  return program({
    name: cluster,
    cluster: { scheduler: { extraArgs: [`--v=${verbosity}`] }, encryptSecrets: true, rotate },
    controlPlanes: specs(true),
    workers: specs(false),
    users: Object.fromEntries(users.map((user) => [user, "view"])),
  });
}

/** A lab's run prints a line for every few of its scripts. */
const SCRIPTS_PER_LINE = 12;

async function commit(
  stack: FakeStack,
  slip: Slip,
  [now, next]: [Model, Model],
  older: { state: State; model: Model },
) {
  const attempt = (model: Model, on = stack) => on.up(programOf(model)).catch(() => undefined);
  const refreshAndUp = async () => (await stack.refresh(), upAsAsked(stack, programOf(next)));
  let scripts = 0;
  const isThere = () => "afterLines" in slip && ++scripts === slip.afterLines * SCRIPTS_PER_LINE;
  switch (slip.kind) {
    case "kill the run":
    case "kill and revert":
      stack.faults.killsAfter = isThere;
      await attempt(next);
      return slip.kind === "kill and revert" && attempt(now);
    case "overlap two runs": {
      const first = new FakeStack(stack.world, structuredClone(stack.state));
      first.faults.suspendsBefore = () => (isThere() ? attempt(next) : undefined);
      await attempt(next, first);
      stack.state = first.state;
      return refreshAndUp();
    }
    case "stale state":
    case "stale state and program":
      stack.state = structuredClone(older.state);
      if (slip.kind === "stale state and program") {
        const [users, start] = [usersWithAccess(stack), stack.world.events.length];
        await attempt({ ...older.model, label: "old" });
        expect([usersWithAccess(stack), stack.world.events.slice(start)]).to.deep.equal([users, []]);
      }
      return refreshAndUp();
    case "cut the power":
      stack.host(`h${slip.machine}`).losesPowerIn = /manifests/;
      await attempt({ ...now, verbosity: 9 });
      return (stack.host(`h${slip.machine}`).losesPowerIn = undefined);
    case "lose the machine": {
      const host = stack.host(`h${slip.machine}`);
      host.isUp = false;
      await stack.up(programOf(next));
      return Object.assign(host, { isUp: true, files: new Map(), kubeletVersion: undefined, lease: undefined });
    }
    case "try":
      return attempt(slip.edit);
    default:
      return expect.fail(`The fake has no ${slip.kind}.`);
  }
}

const OF_REAL_ENGINE = /target|replace|destroy|Host|flag|throw/;

/** Fake hosts have one address each, and the fake engine has no flags. */
function nextMove(operator: Operator, model: Model): Move {
  const move = operator.next(model);
  const isReal = move.title.includes("other address") || OF_REAL_ENGINE.test(move.slip?.kind ?? "");
  return isReal ? nextMove(operator, model) : move;
}

describe("a random operator on fake hosts", () => {
  it(`loses nothing in ${steps} steps`, async function () {
    this.timeout(60 * 60_000);
    const operator = new Operator(seed, 5, 3, ["encryptionKey", "kubeconfig", "ca", "serviceAccountKey"]);
    const stack = new FakeStack();
    let model = operator.first();
    await stack.up(programOf(model));
    const inits = () => stack.world.events.filter((event) => event.includes("init")).length;
    const firstInits = inits();
    const history = [{ state: structuredClone(stack.state), model }];
    for (let count = 1; count <= steps; count++) {
      const { title, next, slip } = nextMove(operator, model);
      const step = async () => {
        if (slip) await commit(stack, slip, [model, next], history.at(-3) ?? history[0]!);
        expect(await upAsAsked(stack, programOf(next))).to.equal(undefined);
        expect(inits()).to.equal(firstInits);
      };
      await step().catch((error: Error) => {
        throw Object.assign(error, { message: `Step ${count}, ${title}, ${slip?.kind}: ${error.message}` });
      });
      model = next;
      history.push({ state: structuredClone(stack.state), model });
      stack.scripts.length = 0;
    }
  });
});
