// What must hold for every `pulumi up` on fake hosts, whatever came before it.
import { expect } from "chai";
import { certificatesIn } from "../../provider/config/values/credentials";
import { isMinorBefore } from "../../provider/config/values/versions";
import { CA_FILE, RECORD_FILE } from "../../provider/stored/paths";
import type { Program, State } from "../fake/engine";
import { keysOn } from "../fake/secrets";
import type { FakeStack } from "../fake/stack";
import { apiServes, type FakeHost } from "../fake/world";

const OF_CREDENTIALS = /replace the CAs|replace the service account key/;

/** By event: the words on the node's own row that name it, and those on the Cluster's. Other events disturb nothing. */
const NAMED_BY: [RegExp, RegExp | undefined, RegExp | undefined][] = [
  [/restart etcd/, /restart etcd|grade the control plane/, /replace the CAs/],
  [
    /restart kube-apiserver/,
    /kube-apiserver|grade the control plane/,
    /replace the|API server|stop the control planes, and/,
  ],
  [/restart kube-controller-manager/, /controller-manager|grade the control plane/, OF_CREDENTIALS],
  [/restart kube-scheduler/, /kube-scheduler|grade the control plane/, /replace the CAs/],
  [
    /restart kubelet/,
    /kubelet|after the restore/,
    /replace the CAs|service account key|move the endpoint|stop the control planes, and/,
  ],
  [/upgrade kubelet/, /kubelet(,| to) /, /upgrade its kubelet/],
  [/upgrade (apply|node)/, undefined, /grade the control planes|stop the control planes, and/],
  [/ (cordon|evict)$/, /drain/, /drain each node/],
  [/ (reset|leave etcd|delete Node)$/, /join|reset/, /stop the control planes, and/],
  [/swap data back/, undefined, /undo the restore/],
  [/(swap data|stop static pods)$/, undefined, /stop the control planes, and/],
  [/remove HAProxy/, undefined, /move the endpoint|stop the control planes, and/],
  [/defragment/, undefined, /defragment/],
  [/rewrite the Secret/, undefined, /every Secret|stop the control planes, and/],
];

const nodesOf = ({ controlPlanes, workers }: Program) => Object.entries({ ...controlPlanes, ...workers });

function expectNamed(events: string[], preview: string[], program: Program, stateBefore: State) {
  const rowOf = (name?: string) => preview.filter((line) => line.startsWith(`plan for ${name}: `)).join();
  for (const event of events) {
    const [, onNode, onCluster] = NAMED_BY.find(([sign]) => sign.test(event)) ?? [];
    if (!onNode && !onCluster) continue;
    const host = event.split(":")[0]!;
    const [name] = nodesOf(program).find(([, node]) => node.host === host) ?? [];
    const isJoined = stateBefore.some(({ urn, outputs }) => urn.endsWith(`Node::${name}`) && outputs.uid);
    // Pulumi's own row names a node that is created or deleted. A join may begin by resetting an earlier try.
    const isOwnRow =
      host.startsWith("h") &&
      (name ? !isJoined && /reset|leave etcd|delete Node/.test(event) : /cordon|evict|reset|leave|delete/.test(event));
    const isNamed = isOwnRow || onNode?.test(rowOf(name)) || onCluster?.test(rowOf(program.name ?? "main"));
    expect(isNamed, `"${event}" is not in this preview:\n${preview.join("\n")}\n`).to.equal(true);
  }
}

/** What a refusal must leave as it is: the cluster's objects, and its members' files but for staged software. */
const contentsOf = ({ world }: FakeStack) =>
  JSON.stringify([
    [...world.objects].filter(([path]) => !path.endsWith("-dependents")),
    world.etcd,
    world.hosts
      .filter(({ files }) => files.has(KUBELET_CONF))
      .map(({ files }) => [...files].filter(([path]) => path !== RECORD_FILE && !/^(images$|\/opt\/)/.test(path))),
  ]);

const KUBELET_CONF = "/etc/kubernetes/kubelet.conf";

export const usersWithAccess = ({ world }: FakeStack) =>
  [...world.objects.keys()].flatMap((path) => /clusterrolebindings\/pulumi-user-(\w+)-/.exec(path)?.[1] ?? []).sort();

/** The cluster serves, has its data, and is what the program lists. */
async function expectWorking(stack: FakeStack, program: Program): Promise<void> {
  const { world } = stack;
  const hostsOf = (nodes: Program["workers"] = {}) => Object.values(nodes).map(({ host }) => stack.host(host));
  const [controlPlanes, workers] = [hostsOf(program.controlPlanes), hostsOf(program.workers)];
  expect(world.etcd.toSorted(), "etcd's members").to.deep.equal(controlPlanes.map(({ name }) => name).sort());
  for (const host of controlPlanes) {
    expect(apiServes(world, host), `the API server of ${host.name}`).to.equal(true);
    expect(host.etcdData, `the data of ${host.name}`).not.to.equal("restored");
    const keys = keysOn(host).map(({ prefix }) => prefix);
    expect(keys.length > 0 ? keys : [""], `the keys of ${host.name}`).to.include(world.secretPrefix ?? "");
  }
  for (const host of [...controlPlanes, ...workers]) {
    const { spec } = world.objects.get(`/api/v1/nodes/${host.name}`) ?? expect.fail(`${host.name} has no Node.`);
    expect(spec?.unschedulable, `${host.name} is cordoned`).to.equal(undefined);
    const cas = (one: FakeHost) => certificatesIn(one.files.get(CA_FILE)!.content);
    expect(cas(host), `the CA of ${host.name}`).to.deep.equal(cas(controlPlanes[0]!)).and.have.length(1);
  }
  const server = `https://${(program.cluster?.endpoint as string | undefined) ?? "127.0.0.1:6444"}`;
  for (const { name, files } of workers) {
    expect(files.get(KUBELET_CONF)!.content, `the kubelet of ${name}`).to.include(server);
    expect(files.has("/etc/pulumi-kubeadm/haproxy.cfg"), `HAProxy on ${name}`).to.equal(!program.cluster?.endpoint);
  }
  expect(usersWithAccess(stack), "the users").to.deep.equal(Object.keys(program.users ?? {}).sort());
  expect(await stack.problems(), "status").to.deep.equal([]);
}

/** One plain `pulumi up`, checked against its preview. Returns its refusal, if it is refused. */
async function previewAndUp(stack: FakeStack, program: Program): Promise<string | undefined> {
  const [contents, state, start] = [contentsOf(stack), structuredClone(stack.state), stack.world.events.length];
  const versions = stack.world.hosts.map(({ kubeletVersion }) => kubeletVersion);
  let preview: string[] = [];
  const run = async () => {
    preview = await stack.preview(program);
    await stack.up(program);
  };
  const refusal = await run().catch((error: Error) => error.message);
  const events = stack.world.events.slice(start);
  expectNamed(events, preview, program, state);
  for (const [index, { name, kubeletVersion }] of stack.world.hosts.entries())
    if (versions[index] && !events.includes(`${name}: join`))
      expect(!isMinorBefore(kubeletVersion!, versions[index]), `the kubelet of ${name} went back`).to.equal(true);
  if (refusal === undefined) return undefined;
  expect(REFUSALS.test(refusal), refusal).to.equal(true);
  // An undo ends what the killed run had begun on one machine.
  if (!events.some((event) => event.endsWith("undo")) && !MAY_COME_LATE.test(refusal))
    expect([events, contentsOf(stack) === contents], `"${refusal}" came after a change`).to.deep.equal([[], true]);
  return refusal;
}

export const ASKS_AGAIN = /Run `pulumi up` again\. Its preview|the old endpoint stays up|STILL ACCEPTS ITS OLD/;
/** These concern one resource, and come when Pulumi gets to that. */
const MAY_COME_LATE = /its access has been revoked|has been rebuilt, or taken over/;
/** Each names the work that is unfinished, or how the state is behind, and an edit. */
export const REFUSALS =
  /was left as it is: |is unfinished[^]*Put .* back|and the program has[^]*Put endpoint back|cannot take a new name|while \S+ leaves|cannot move its endpoint: the program lists no|version cannot go back|its access has been revoked|has been rebuilt, or taken over|is not as the program says|Set version to/;

/**
 * Runs `pulumi up`, and again as often as it asks for that. It must end in a working cluster, or else in a refusal that has
 * changed nothing, which is returned.
 */
export async function upAsAsked(stack: FakeStack, program: Program): Promise<string | undefined> {
  for (let runs = 0; runs < 3; runs++) {
    stack.warnings.length = 0;
    const refusal = await previewAndUp(stack, program);
    if (ASKS_AGAIN.test(refusal ?? stack.warnings.join())) continue;
    if (refusal === undefined) await expectWorking(stack, program);
    return refusal;
  }
  return expect.fail(`A third run still asks for another:\n${stack.warnings.join("\n")}`);
}
