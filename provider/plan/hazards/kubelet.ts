// Settings with which a kubelet starts, and yet stops its pods or loses touch with the cluster.
import { posix } from "node:path";
import { KUBELET_FIELDS } from "../../config/component-fields";
import { nthAddress } from "../../config/values/addresses";
import { valueOf } from "../../config/values/flags";
import { valueAt } from "../../config/values/objects";
import { hasUnknown } from "../../config/values/unknown";
import { CRI_SOCKET, MANIFESTS_DIR, PKI_DIR } from "../../stored/paths";
import { fieldHazards } from "./fields";
import { found, type Hazard } from "./hazard";
import { flagIn, isFalse, isLoopback, isTrue, type Setup } from "./setup";

interface Rule {
  /** The setting's path in a KubeletConfiguration. */
  field: string;
  /** The flag that overrides the field. */
  flag?: string;
  /** If the setting is a list, `value` has its items joined by commas. */
  isHarmful: (value: string, setup: Setup) => boolean;
  /** Worded to follow the setting's name. */
  effect: string;
  instead?: string;
  isFatal?: boolean;
}

const isOtherPath = (value: string, path: string): boolean => posix.join(value, ".") !== path;

/** kubeadm gives CoreDNS the service subnet's tenth address. A link-local address is a node-local DNS cache. */
function missesCoreDns(value: string, { networking }: Setup): boolean {
  if (!networking) return false;
  const services = networking.serviceSubnet.map((range) => nthAddress(range, 10));
  return !value.split(",").some((address) => services.includes(address) || address.startsWith("169.254."));
}

const RULES: Rule[] = [
  {
    field: "staticPodPath",
    flag: "pod-manifest-path",
    isHarmful: (value, { controlPlane }) => !!controlPlane && isOtherPath(value, MANIFESTS_DIR),
    effect: `is not ${MANIFESTS_DIR}, so a control plane's kubelet stops etcd and the API server`,
    instead: "Set it only on workers: nodeDefaults applies to control planes too.",
    isFatal: true,
  },
  {
    field: "cgroupDriver",
    flag: "cgroup-driver",
    isHarmful: (value) => value !== "systemd",
    effect: "is not systemd, and pods keep restarting if containerd uses another driver than the kubelet",
    instead: "Remove it, unless containerd is set to match.",
  },
  {
    field: "containerRuntimeEndpoint",
    isHarmful: (value) => value.replace("/var/run/", "/run/") !== CRI_SOCKET,
    effect: "is not the socket of the containerd that holds the node's images and pods",
  },
  {
    field: "clusterDNS",
    flag: "cluster-dns",
    isHarmful: missesCoreDns,
    effect: "lacks CoreDNS's address, the tenth of networking.serviceSubnet, so new pods may resolve no Service",
    instead: "Remove it, unless you run the cluster's DNS at that address.",
  },
  {
    field: "clusterDomain",
    flag: "cluster-domain",
    isHarmful: (value, { networking }) =>
      !!networking && value.replace(/\.$/, "") !== networking.dnsDomain.replace(/\.$/, ""),
    effect: "is not networking.dnsDomain, so new pods cannot resolve Services by their short names",
  },
  {
    field: "rotateCertificates",
    flag: "rotate-certificates",
    isHarmful: isFalse,
    effect: "is false, so the node goes NotReady when its certificate ends",
  },
  {
    field: "registerNode",
    flag: "register-node",
    isHarmful: isFalse,
    effect: "is false, so a node that joins, or rejoins in a repair, never appears",
  },
  {
    field: "runOnce",
    flag: "runonce",
    isHarmful: isTrue,
    effect: "makes the kubelet exit once its static pods have started",
  },
  {
    field: "enableServer",
    flag: "enable-server",
    isHarmful: isFalse,
    effect: "is false, so logs, exec and metrics fail",
  },
  {
    field: "address",
    flag: "address",
    isHarmful: isLoopback,
    effect: "is on loopback, so logs, exec and metrics fail",
  },
  {
    field: "authentication.x509.clientCAFile",
    flag: "client-ca-file",
    isHarmful: (value) => isOtherPath(value, `${PKI_DIR}/ca.crt`),
    effect: "is not the cluster's CA, so the kubelet may reject the API server, and logs and exec fail",
    instead: "Remove it, unless that file holds the cluster's CA too.",
  },
  {
    field: "authentication.webhook.enabled",
    flag: "authentication-token-webhook",
    isHarmful: isFalse,
    effect: "is false, so the kubelet rejects the tokens of metrics-server and Prometheus",
  },
  {
    field: "authorization.mode",
    flag: "authorization-mode",
    isHarmful: (value) => value === "AlwaysAllow",
    effect: "is AlwaysAllow, so every client that the kubelet lets in can run commands in its pods",
  },
];

/** The setting that takes effect, by the name under which the user wrote it. */
function settingOf({ field, flag }: Rule, { flags, kubelet }: Setup): { name: string; value: string } | undefined {
  const override = flag && valueOf(flags.kubelet, flag);
  if (flag && override !== undefined) return { name: flagIn("kubelet", flag), value: override };
  const value = valueAt(kubelet, field.split(".")) as string | string[] | boolean | undefined;
  return value === undefined || hasUnknown(value) ? undefined : { name: `kubelet.${field}`, value: String(value) };
}

export function kubeletHazards(setup: Setup): Hazard[] {
  const harmful = RULES.map((rule) => {
    const setting = settingOf(rule, setup);
    if (!setting || !rule.isHarmful(setting.value, setup)) return undefined;
    const { field, effect, instead = "Remove it.", isFatal } = rule;
    return { problem: `${setting.name} ${effect}.`, instead, breaks: isFatal ? [field] : [] };
  });
  return found(...fieldHazards(setup.kubelet ?? {}, KUBELET_FIELDS, ["kubelet"]), ...harmful);
}

const rootDirOf = ({ flags }: Setup): string =>
  posix.join(valueOf(flags.kubelet, "root-dir") ?? "/var/lib/kubelet", ".");

export function kubeletEditHazards(before: Setup, after: Setup, isSameMachine: boolean): Hazard[] {
  return found(
    isSameMachine &&
      after.flags.kubelet &&
      rootDirOf(before) !== rootDirOf(after) && {
        problem: `${flagIn("kubelet", "root-dir")} changes, so the kubelet loses the volumes of the pods that are running.`,
        instead: "Put it back. To use another disk, mount it at /var/lib/kubelet before a node joins.",
      },
  );
}
