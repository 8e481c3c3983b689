import type { Machine } from "../config/machine";
import { type Bag, omit } from "../config/objects";
import { InvalidInput } from "../config/schema/parse";
import { clusterSettings, internalEndpoint, nodeSettings } from "../config/settings";
import { hasUnknown, UNKNOWN } from "../config/unknown";
import { controlPlaneView, type ControlPlaneView, HOST_ARGUMENTS, type MemberSettings } from "../config/views";
import { touched, touches } from "../plan/changes";
import { type Change, type Definition, hasUnfinishedWork } from "../pulumi/definition";
import { Api } from "../steps/cluster/api";
import { uploadConfiguration } from "../steps/cluster/configuration";
import { ControlPlanes } from "../steps/cluster/control-planes";
import { findOrFound } from "../steps/cluster/found";
import { prepareRoster } from "../steps/cluster/roster";
import { argumentsOf, listOrNone, machinesOf, rosterPlan } from "./inputs";
import { declaredClusters, liveClusters } from "./this-run";

interface Inputs extends ControlPlaneView {
  controlPlanes: Machine[];
  /** The first control plane, which `init` needs. It means nothing afterwards, and is not kept. */
  founder?: MemberSettings & { name: string };
}
interface Observed {
  members: Machine[];
}

const FIXED = ["networking.podSubnet", "networking.serviceSubnet", "networking.dnsDomain", "endpoint"];
const NOT_YET = ["version", "apiServer", "controllerManager", "scheduler", "etcd", "kubeProxy", "imageRepository"];

function refusals({ state, news, changed }: Change<Inputs, Observed>): string[] {
  const isKnown = (path: string): boolean => !hasUnknown(news[path.split(".")[0] as keyof Inputs]);
  const problems = [
    ...touched(changed, ...FIXED)
      .filter(isKnown)
      .map(
        (path) =>
          `${path} cannot change once the cluster exists. Put it back, or build a new cluster and move the workloads.`,
      ),
    ...touched(changed, ...NOT_YET)
      .filter(isKnown)
      .map((path) => `${path} cannot be changed yet. Put it back.`),
  ];
  const { host } = internalEndpoint(state.endpoint);
  const isEndpoint = ({ address, identity }: Machine): boolean => [address, identity.nodeIp].includes(host);
  const serving = state.controlPlanes.find(isEndpoint);
  if (
    serving &&
    !hasUnknown(listOrNone(news.controlPlanes).map(({ address }) => address)) &&
    Array.isArray(news.controlPlanes) &&
    !news.controlPlanes.some(isEndpoint)
  ) {
    problems.push(
      `the endpoint is the address of ${serving.name}, so that control plane can only be replaced by one at ${host}.`,
    );
  }
  return problems;
}

export const cluster: Definition<Inputs, Observed> = {
  observedKeys: ["members"],
  timeouts: ({ timeouts }) => timeouts,

  check(raw, olds) {
    declaredClusters.add(raw.name);
    const settings = clusterSettings(raw.name, argumentsOf(raw, "controlPlanes", "founder"));
    const { name, hasWorkers, ...args } = raw.founder as Bag & { name: string; hasWorkers: boolean };
    return {
      ...controlPlaneView(raw.name, settings),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
      founder: olds
        ? undefined
        : { ...omit(nodeSettings("controlPlane", name, { ...args, host: UNKNOWN }, hasWorkers), HOST_ARGUMENTS), name },
    };
  },

  plan: (_changed, news, olds) => rosterPlan(olds.controlPlanes, news.controlPlanes, "control plane"),

  diff(change) {
    const { id, state, news, changed } = change;
    const problems = refusals(change);
    if (problems.length > 0) throw new InvalidInput(problems.map((problem) => `Cluster "${news.name}": ${problem}`));
    if (!hasUnknown(news)) liveClusters.set(id, { view: news, declared: news.controlPlanes, members: state.members });
    return { updates: changed.some((path) => !touches([path], "founder")) };
  },

  async create({ operation }, news) {
    const founder = { name: news.founder!.name, settings: news.founder! };
    const { id, members } = await findOrFound({ operation, ssh: news.ssh }, news, news.controlPlanes, founder);
    liveClusters.set(id, { view: news, declared: news.controlPlanes, members });
    return { id, observed: { members } };
  },

  async update(operation, { id, state, news, changed }) {
    const access = { operation, ssh: news.ssh };
    const needs = (...paths: string[]): boolean => hasUnfinishedWork(state) || touches(changed, ...paths);
    const known = [...state.controlPlanes, ...state.members];
    const members = needs("controlPlanes")
      ? await prepareRoster(access, news, id, news.controlPlanes, known)
      : state.members;
    liveClusters.set(id, { view: news, declared: news.controlPlanes, members });
    if (needs("certSANs", "kubeconfig.server"))
      await uploadConfiguration(
        new Api(new ControlPlanes(access, news.name, [...news.controlPlanes, ...members])),
        news,
      );
    return { members };
  },

  read: () => Promise.resolve([]),

  // Its Hosts reset the machines.
  delete: () => Promise.resolve(),
};
