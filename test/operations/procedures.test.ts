// Each row of the table of procedures is killed after each change, and followed by each thing that an operator may do next.
// `npm run test:procedures` runs every case. Otherwise a seeded sample of them runs.
import { expect } from "chai";
import fc from "fast-check";
import { mergeLayers } from "../../provider/config/layers";
import type { Bag } from "../../provider/config/values/objects";
import { PROCEDURES } from "../../provider/procedures";
import type { ProcedureId } from "../../provider/procedures/procedure";
import type { Program } from "../fake/engine";
import type { FakeStack } from "../fake/stack";
import type { World } from "../fake/world";
import { upAsAsked } from "./rules";
import { a, b, c, program, runningCluster, w } from "./support";

interface Example {
  /** What the edit adds to the Cluster's arguments. */
  edit: Bag;
  /** What has happened to the cluster, for a procedure that no edit asks for. */
  damage?: (world: World) => unknown;
  controlPlanes?: Program["controlPlanes"];
}

const BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";

/** A new row needs only its edit here. A text says why fake hosts cannot run the row, and what does. */
const EXAMPLES: Record<ProcedureId, Example | string> = {
  restore: { edit: { restore: { id: "first", from: { hostPath: "/backup.tar.gz" } } } },
  membership: { edit: {}, controlPlanes: { a, b, c } },
  defragment: { edit: {}, damage: (world) => (world.etcdSpace = { hasAlarm: false, large: ["h1", "h2"] }) },
  endpoint: { edit: { endpoint: "10.213.0.3:8443" } },
  hostEtcd: "Fake hosts have no etcd service. test/cluster/recovery/kubespray.test.ts runs it.",
  images: { edit: { install: { imageRepository: "registry.example.com/k8s" } } },
  upgrade: { edit: { version: "1.34.4" } },
  emulation: "It only takes a backup, and the control planes' own updates do the rest. upgrade.test.ts runs both.",
  coreDns: { edit: { coreDns: false } },
  kubeProxy: { edit: { kubeProxy: false } },
  kubeletVerification: "Fake kubelets have no serving certificates. test/cluster/security/profile.test.ts runs it.",
  ca: { edit: { rotate: { ca: "1" } } },
  authority: "Fake API servers present no chain. test/cluster/security/company.test.ts runs it.",
  serviceAccountKey: { edit: { rotate: { serviceAccountKey: "1" } } },
  encryption: { edit: { encryptSecrets: true } },
  kubeconfig: { edit: { rotate: { kubeconfig: "1" } } },
  adminBinding: {
    edit: {},
    damage: ({ objects }) =>
      [...objects.keys()]
        .filter((path) => path.startsWith(`${BINDINGS}/pulumi-admin`))
        .forEach((path) => objects.delete(path)),
  },
};

const examples = PROCEDURES.flatMap(({ id }) =>
  typeof EXAMPLES[id] === "string" ? [] : [[id, EXAMPLES[id]] as const],
);
const BASE = program({ controlPlanes: { a, b }, users: { alice: "view" } });

const withEdit = (from: Program, { edit, controlPlanes }: Example): Program => ({
  ...from,
  controlPlanes: controlPlanes ?? from.controlPlanes,
  cluster: mergeLayers<Bag>(from.cluster, edit),
});

/** Each is made once on top of the killed edit, and once in its place. */
const NEXT_EDITS: Record<string, (from: Program) => Program> = {
  "no other edit": (from) => from,
  "a join": (from) => ({ ...from, workers: { w, x: { host: "h5" } } }),
  "a removal": (from) => ({ ...from, workers: {} }),
  "a rename": (from) => ({ ...from, name: "renamed" }),
  ...Object.fromEntries(
    examples
      .filter(([, { damage }]) => !damage)
      .map(([id, example]) => [id, (from: Program) => withEdit(from, example)]),
  ),
};

const SAMPLE = process.env.ALL_CASES ? Infinity : 12;

/** The stack after a kill at each change of the run, and after a power cut in each host's first transaction. */
async function interruptions(start: FakeStack, edited: Program): Promise<[string, FakeStack][]> {
  const found = new Map<string, [string, FakeStack]>();
  const stack = start.clone();
  let count = 0;
  // The engine stores nothing more once it is killed, so a copy made after a script is what a kill there leaves.
  stack.faults.killsAfter = () => {
    const { hosts, objects, etcd } = stack.world;
    const key = JSON.stringify([hosts.map(({ files }) => [...files]), [...objects], etcd, stack.world.etcdSpace]);
    if (!found.has(key)) found.set(key, [`a kill after change ${++count}`, stack.clone()]);
    return false;
  };
  await stack.up(edited);
  for (const name of ["h1", "h2"]) {
    const cut = start.clone();
    cut.host(name).losesPowerIn = /manifests/;
    await cut.up(edited).catch(() => undefined);
    if (cut.host(name).beforeTransaction) found.set(name, [`a power cut on ${name}`, cut]);
  }
  return [...found.values()];
}

describe("a procedure that is interrupted", () => {
  for (const [id, example] of examples)
    it(`${id}: any next edit works or is refused untouched, and the refusal's advice works`, async function () {
      this.timeout(60 * 60_000);
      const start = await runningCluster(BASE);
      const edited = withEdit(BASE, example);
      if (example.damage) {
        example.damage(start.world);
        await start.refresh();
      }
      const cases = (await interruptions(start, edited)).flatMap(([fault, killed]) =>
        Object.entries(NEXT_EDITS).flatMap(([name, next]) => [
          { title: `${fault}, then ${name}`, killed, next: next(edited), kept: next(edited) },
          { title: `${fault}, then a revert and ${name}`, killed, next: next(BASE), kept: next(edited) },
        ]),
      );
      const [sample] = fc.sample(
        fc.shuffledSubarray(cases, {
          minLength: Math.min(SAMPLE, cases.length),
          maxLength: Math.min(SAMPLE, cases.length),
        }),
        { seed: 1, numRuns: 1 },
      );
      const failures: string[] = [];
      for (const { title, killed, next, kept } of sample!) {
        const stack = killed.clone();
        const follow = async () => {
          if (!(await upAsAsked(stack, next))) return;
          // Each refusal asks for the killed edit alone. Afterwards the next one goes through.
          expect(await upAsAsked(stack, edited), "the killed edit").to.equal(undefined);
          expect(await upAsAsked(stack, kept), "the next edit").to.equal(undefined);
        };
        await follow().catch((error: Error) => failures.push(`After ${title}: ${error.message}`));
      }
      expect(failures.length, failures.join("\n\n")).to.equal(0);
    });
});
