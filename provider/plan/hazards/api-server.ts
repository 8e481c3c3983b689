// Flags of kube-apiserver that shut nodes out, or hide the cluster's objects.
import { posix } from "node:path";
import { type Flags, valueOf } from "../../config/values/flags";
import { found, type Hazard, IF_ADOPTED } from "./hazard";
import { flagIn, isFalse, isLoopback, listOf, type Setup } from "./setup";

const flag = (name: string): string => flagIn("apiServer", name);

/** The authorizers that a kubeadm cluster needs, and what happens without each. */
export const AUTHORIZERS = {
  Node: "kubelets are denied and every node goes NotReady",
  RBAC: "the controllers, the scheduler and the kubeconfig are denied",
};

function authorization(flags: Flags): Hazard[] {
  if (valueOf(flags, "authorization-mode") === undefined) return [];
  const modes = listOf(flags, "authorization-mode");
  const instead = 'Start the list with "Node,RBAC".';
  if (modes.includes("AlwaysAllow")) {
    const problem = `${flag("authorization-mode")} has AlwaysAllow, so every client with a token controls the cluster.`;
    return [{ problem, instead: 'Use "Node,RBAC".' }];
  }
  const mayBeGranted = modes.includes("Webhook") || modes.includes("ABAC");
  return Object.entries(AUTHORIZERS)
    .filter(([mode]) => !modes.includes(mode))
    .map(([mode, effect]) => ({
      problem: `${flag("authorization-mode")} lacks ${mode}, so ${effect}${mayBeGranted ? ", unless your own authorizer allows them" : ""}.`,
      instead,
      breaks: mayBeGranted ? [] : [`authorizer ${mode}`],
    }));
}

/** The API groups that kubelets, the controllers, kube-proxy and `kubeadm join` use. */
const NEEDED_APIS = [
  "v1",
  "apps/v1",
  ...["authentication", "authorization", "certificates", "coordination", "discovery", "rbac.authorization"].map(
    (group) => `${group}.k8s.io/v1`,
  ),
  "storage.k8s.io/v1",
];

/** A group's own entry beats api/ga, which beats api/all. */
function disabledApis(flags: Flags): string[] {
  const entries = listOf(flags, "runtime-config").map((entry) => entry.split("=").map((part) => part.trim()));
  const choices = new Map(entries.map(([key = "", value = ""]) => [key.replace(/^(api)?\/v1$/, "v1"), value]));
  return NEEDED_APIS.filter((api) => isFalse(choices.get(api) ?? choices.get("api/ga") ?? choices.get("api/all")));
}

function admission(flags: Flags): Hazard[] {
  return found(
    listOf(flags, "enable-admission-plugins").includes("AlwaysDeny") && {
      problem: `${flag("enable-admission-plugins")} has AlwaysDeny, which rejects every write.`,
      instead: "Take it out of the list.",
      breaks: ["AlwaysDeny"],
    },
    listOf(flags, "disable-admission-plugins").includes("ServiceAccount") && {
      problem: `${flag("disable-admission-plugins")} has ServiceAccount, so new pods get no token, and CoreDNS and kube-proxy fail as they are recreated.`,
      instead: "Take it out of the list, and set automountServiceAccountToken: false on the pods that need no token.",
      breaks: ["ServiceAccount"],
    },
    isFalse(valueOf(flags, "allow-privileged")) && {
      problem: `${flag("allow-privileged")} is false, so no new pod of kube-proxy, or of most network plugins, can be created.`,
      instead: "Remove it, and restrict your own namespaces with Pod Security admission.",
    },
  );
}

const CLUSTER_PORTS = [2379, 2380, 6443, 10250];

function reachability(flags: Flags): Hazard[] {
  const address = valueOf(flags, "bind-address") ?? "0.0.0.0";
  const [, first, sign, second] = /^(\d+)([-+])(\d+)$/.exec(valueOf(flags, "service-node-port-range") ?? "") ?? [];
  const last = Number(second) + (sign === "+" ? Number(first) : 0);
  return found(
    !/^(0\.0\.0\.0|[0:]+)$/.test(address) && {
      problem: `${flag("bind-address")} is a single address, but each API server must answer on its own node's address, and on a virtual IP.`,
      instead: "Remove it, and limit access with a firewall.",
      breaks: isLoopback(address) ? ["bind-address"] : [],
    },
    isFalse(valueOf(flags, "enable-bootstrap-token-auth")) && {
      problem: `${flag("enable-bootstrap-token-auth")} is false, so no node can join, or rejoin in a repair.`,
      instead: "Remove it: join tokens last only minutes.",
    },
    valueOf(flags, "endpoint-reconciler-type") === "none" && {
      problem: `${flag("endpoint-reconciler-type")} is none, so the kubernetes Service stops following the control planes, and pods lose the API.`,
      instead: "Remove it, unless you maintain that Service's endpoints yourself.",
    },
    CLUSTER_PORTS.some((port) => Number(first) <= port && port <= last) && {
      problem: `${flag("service-node-port-range")} covers a port of etcd, the API server or the kubelet, whose traffic a Service could then take.`,
      instead: "Start the range above 10259.",
    },
  );
}

export function apiServerHazards({ flags: { apiServer: flags, etcd }, kubelet }: Setup): Hazard[] {
  if (!flags) return [];
  const disabled = disabledApis(flags);
  const isSelfSigned = kubelet && !kubelet.serverTLSBootstrap && !kubelet.tlsCertFile;
  const etcdKeepsHistory = etcd && valueOf(etcd, "auto-compaction-retention") === undefined;
  return found(
    ...authorization(flags),
    ...admission(flags),
    ...reachability(flags),
    disabled.length > 0 && {
      problem: `${flag("runtime-config")} turns off ${disabled.join(", ")}, which nodes and controllers need.`,
      instead: "Turn off only the alpha and beta APIs that you do not use.",
      breaks: disabled,
    },
    !!valueOf(flags, "kubelet-certificate-authority") &&
      isSelfSigned && {
        problem: `${flag("kubelet-certificate-authority")} rejects the kubelets' self-signed certificates, so logs and exec fail.`,
        instead: "Set certificates.kubeletServing in its place.",
      },
    /^0[a-z]*$/.test(valueOf(flags, "etcd-compaction-interval") ?? "") &&
      etcdKeepsHistory && {
        problem: `${flag("etcd-compaction-interval")} is 0, so etcd grows until it refuses writes.`,
        instead: "Remove it, or set --auto-compaction-retention in etcd.extraArgs.",
      },
  );
}

const prefixOf = (flags: Flags): string => posix.join("/", valueOf(flags, "etcd-prefix") ?? "registry", ".");

export function apiServerEditHazards({ flags: before }: Setup, { flags: after }: Setup): Hazard[] {
  if (!before.apiServer || !after.apiServer) return [];
  return found(
    prefixOf(before.apiServer) !== prefixOf(after.apiServer) && {
      problem: `${flag("etcd-prefix")} changes, so the API server would find none of the cluster's objects.`,
      instead: `Put it back, or build a new cluster and move the workloads. ${IF_ADOPTED}`,
      wayOut: "Put it back, unless the cluster's objects are stored under the new prefix.",
      breaks: ["etcd-prefix"],
    },
  );
}
