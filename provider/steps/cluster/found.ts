// The only place that runs `kubeadm init`.
import type { Machine } from "../../config/machine";
import { unique, valueAt } from "../../config/objects";
import { clusterConfiguration, initConfiguration, kubeProxyConfiguration } from "../../config/render/kubeadm";
import type { ControlPlaneView, MemberSettings } from "../../config/views";
import { HostError } from "../../errors";
import { sh } from "../../ssh/script";
import type { Access } from "../access";
import type { NodeContext } from "../node/context";
import { checkEndpointBeforeInit } from "../node/endpoint";
import { layFoundations } from "../node/foundations";
import { runHooks } from "../node/hooks";
import { registration, runKubeadm } from "../node/kubeadm-job";
import { resetMember } from "../node/reset";
import { readMachine } from "../record";
import { begin } from "../step";
import { Api } from "./api";
import { storedConfiguration } from "./configuration";
import { ControlPlanes } from "./control-planes";
import { newToken } from "./invitation";
import { survey } from "./survey";

const FIXED_SETTINGS = {
  version: ["kubernetesVersion"],
  endpoint: ["controlPlaneEndpoint"],
  "networking.podSubnet": ["networking", "podSubnet"],
  "networking.serviceSubnet": ["networking", "serviceSubnet"],
  "networking.dnsDomain": ["networking", "dnsDomain"],
};

/** An earlier run built the cluster, perhaps from another program. */
async function checkSameSettings(api: Api, cluster: ControlPlaneView): Promise<void> {
  const [live, wanted] = [await storedConfiguration(api), clusterConfiguration(cluster)];
  const differences = Object.entries(FIXED_SETTINGS)
    .filter(([, path]) => valueAt(live, path) !== valueAt(wanted, path))
    .map(([argument, path]) => `${argument} is ${String(valueAt(live, path))}`);
  if (differences.length === 0) return;
  throw new HostError(api.controlPlanes.label, {
    problem: "its control planes already run a cluster with other settings",
    because: differences.join(", "),
    next: "Set those values in the program, or run `pulumi destroy` to start again.",
  });
}

async function initialize(context: NodeContext<ControlPlaneView>): Promise<void> {
  const { remote, cluster } = context;
  const { membership } = await readMachine(remote);
  if (membership === "member") return;
  if (membership === "incomplete") await resetMember(remote, "controlPlane");
  await layFoundations(context);
  await runHooks(context, "beforeJoin");
  await checkEndpointBeforeInit(context);
  await begin(remote, "kubeadm init");
  const documents = [
    initConfiguration(registration(context), newToken()),
    clusterConfiguration(cluster),
    ...(cluster.kubeProxy ? [kubeProxyConfiguration(cluster.kubeProxy)] : []),
  ];
  await runKubeadm(
    context,
    "init",
    documents,
    sh`--skip-token-print --skip-phases=show-join-command${cluster.kubeProxy ? "" : ",addon/kube-proxy"}`,
  );
}

/** Finds the cluster that the control planes already run, or else starts it on the first of them. */
export async function findOrFound(
  access: Access,
  cluster: ControlPlaneView,
  machines: Machine[],
  founder: { name: string; settings: MemberSettings },
): Promise<{ id: string; members: Machine[] }> {
  const sightings = await survey(access, machines);
  const members = sightings.filter(({ standing }) => standing === "member");
  const controlPlanes = new ControlPlanes(access, cluster.name, machines);
  const ids = unique(members.map(({ clusterId }) => clusterId));
  if (ids.length > 1) {
    const because = members.map(({ remote, clusterId }) => `  - ${remote.label}: ${clusterId}\n`).join("");
    throw new HostError(controlPlanes.label, {
      problem: "its control planes belong to different clusters",
      because,
      next: "List those of one.",
    });
  }
  if (ids[0]) {
    await checkSameSettings(new Api(controlPlanes), cluster);
    return { id: ids[0], members: members.map(({ machine }) => machine) };
  }
  // A machine that cannot be seen may hold the cluster.
  for (const { failure } of sightings) if (failure) throw failure;

  const { remote, machine, standing } = sightings.find((sighting) => sighting.machine.name === founder.name)!;
  if (standing === "replaced") throw remote.error("has been rebuilt", undefined, "Run `pulumi up --refresh`.");
  const context = {
    remote,
    role: "controlPlane" as const,
    machine,
    settings: founder.settings,
    cluster,
    declared: machines,
  };
  await remote.exclusively(() => initialize(context));
  return { id: (await readMachine(remote)).clusterId!, members: [machine] };
}
