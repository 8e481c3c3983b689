// Flags with which the controller manager or the scheduler looks healthy but does not do its job.
import { NODE_PREFIX } from "../../config/node-ranges";
import { type Flags, valueOf } from "../../config/values/flags";
import { found, type Hazard } from "./hazard";
import { flagIn, isFalse, listOf, type Setup } from "./setup";

const flag = (name: string): string => flagIn("controllerManager", name);

/** Each controller's short name, its long name without "-controller", and what happens without it. */
const NEEDED: [string, string, string][] = [
  ["tokencleaner", "token-cleaner", "expired join tokens pile up"],
  ["csrapproving", "certificatesigningrequest-approving", "kubelets get no certificates"],
  ["csrsigning", "certificatesigningrequest-signing", "kubelets get no certificates"],
  ["nodeipam", "node-ipam", "new nodes get no pod range"],
  ["nodelifecycle", "node-lifecycle", "new nodes stay tainted, and dead ones stay Ready"],
  ["serviceaccount", "serviceaccount", "new namespaces can run no pods"],
  ["root-ca-cert-publisher", "root-ca-certificate-publisher", "new namespaces can run no pods"],
  ["daemonset", "daemonset", "new nodes get no kube-proxy"],
  ["deployment", "deployment", "CoreDNS is not kept running"],
  ["replicaset", "replicaset", "CoreDNS is not kept running"],
  ["endpointslice", "endpointslice", "Services stop following their pods"],
  ["garbagecollector", "garbage-collector", "deleted workloads leave their pods running"],
  ["namespace", "namespace", "no namespace can be deleted"],
];
/** "*" leaves this out, so kubeadm names it. */
const OFF_BY_DEFAULT = "tokencleaner";

const allocatesRanges = (flags: Flags): boolean => !isFalse(valueOf(flags, "allocate-node-cidrs"));

function missingControllers(flags: Flags): Hazard | false {
  if (valueOf(flags, "controllers") === undefined) return false;
  const listed = listOf(flags, "controllers");
  const missing = NEEDED.filter(([short, long]) => {
    if (short === "nodeipam" && !allocatesRanges(flags)) return false;
    const entry = listed.find((item) => [short, `${long}-controller`].includes(item.replace(/^-/, "")));
    return entry ? entry.startsWith("-") : !listed.includes("*") || short === OFF_BY_DEFAULT;
  });
  return (
    missing.length > 0 && {
      problem: `${flag("controllers")} leaves out ${missing.map(([name, , effect]) => `${name} (${effect})`).join(", ")}.`,
      instead: 'Start the list with "*,bootstrapsigner,tokencleaner", and turn off only what something else replaces.',
    }
  );
}

/** Unset for a value that is not a plain number of seconds. */
function graceSeconds(flags: Flags): number | undefined {
  const [, seconds] = /^([\d.]+)s$/.exec(valueOf(flags, "node-monitor-grace-period") ?? "") ?? [];
  return seconds === undefined ? undefined : Number(seconds);
}

export function controllerHazards({ flags, kubelet, controlPlaneCount }: Setup): Hazard[] {
  const manager = flags.controllerManager ?? [];
  // A kubelet renews its lease four times in the lease's duration.
  const heartbeat = kubelet ? Number(kubelet.nodeLeaseDurationSeconds ?? 40) / 4 : NaN;
  return found(
    missingControllers(manager),
    isFalse(valueOf(manager, "use-service-account-credentials")) && {
      problem: `${flag("use-service-account-credentials")} is false, so the controllers lose their RBAC roles, and create no pods.`,
      instead: "Remove it.",
    },
    isFalse(valueOf(manager, "enable-garbage-collector")) && {
      problem: `${flag("enable-garbage-collector")} is false, so deleted workloads leave their pods running.`,
      instead: "Remove it.",
    },
    (graceSeconds(manager) ?? Infinity) <= heartbeat && {
      problem: `${flag("node-monitor-grace-period")} is no longer than the time between a kubelet's heartbeats, so healthy nodes keep going NotReady.`,
      instead: "Raise it, or lower kubelet.nodeLeaseDurationSeconds to match it on every node.",
    },
    ...(["controllerManager", "scheduler"] as const).map(
      (component) =>
        controlPlaneCount > 1 &&
        isFalse(valueOf(flags[component], "leader-elect")) && {
          problem: `${flagIn(component, "leader-elect")} is false, so the copies on all control planes act at once, and work against each other.`,
          instead: "Remove it.",
        },
    ),
  );
}

const MASK_DEFAULTS = { "": NODE_PREFIX[4], "-ipv4": NODE_PREFIX[4], "-ipv6": NODE_PREFIX[6] };

export function controllerEditHazards(before: Setup, after: Setup): Hazard[] {
  const [was, now] = [before.flags.controllerManager, after.flags.controllerManager];
  if (!was || !now) return [];
  if (!allocatesRanges(now))
    return found(
      allocatesRanges(was) &&
        !after.hasOwnRanges && {
          problem: `${flag("allocate-node-cidrs")} becomes false, so nodes that join later get no pod range.`,
          instead: "Remove it, unless the pod network hands out its own addresses.",
        },
    );
  return Object.entries(MASK_DEFAULTS).flatMap(([suffix, standard]) => {
    const name = `node-cidr-mask-size${suffix}`;
    return found(
      Number(valueOf(was, name) ?? standard) !== Number(valueOf(now, name) ?? standard) && {
        problem: `${flag(name)} changes, but nodes keep the ranges that they have, and the pod subnet may have no room for ranges of the new size.`,
        instead: "Check that it has, and replace each node that needs the new size.",
      },
    );
  });
}
