// Settings that override `profile: "cis"` so as to break a control of the CIS Kubernetes Benchmark 1.12.
import { ADMISSION_FILE } from "../../config/pod-security";
import { hasOwnEncryption } from "../../config/profile";
import type { Program } from "../../config/values/components";
import { valueOf } from "../../config/values/flags";
import { textAt, valueAt } from "../../config/values/objects";
import { hasUnknown, isUnknown } from "../../config/values/unknown";
import { found, type Hazard } from "./hazard";
import { flagIn, isFalse, isTrue, type Setup } from "./setup";

/** Given the flag's value, or undefined if the program does not set it. */
type Breaks = (value: string | undefined) => boolean;

const isSet: Breaks = (value) => !!value;
const isUnset: Breaks = (value) => !value;
const isNotFalse: Breaks = (value) => !isFalse(value);
const isBelow =
  (least: number): Breaks =>
  (value) =>
    !(Number(value) >= least);
const has =
  (item: string): Breaks =>
  (value) =>
    !!value?.split(",").includes(item);
const lacks =
  (item: string): Breaks =>
  (value) =>
    value !== undefined && !has(item)(value);
const isNotLoopback: Breaks = (value) => (value ?? "127.0.0.1") !== "127.0.0.1";

const FLAG_CONTROLS: [control: string, program: Program, flag: string, breaks: Breaks][] = [
  ["1.2.2", "apiServer", "token-auth-file", isSet],
  ["1.2.6", "apiServer", "authorization-mode", has("AlwaysAllow")],
  ["1.2.7", "apiServer", "authorization-mode", lacks("Node")],
  ["1.2.8", "apiServer", "authorization-mode", lacks("RBAC")],
  ["1.2.7 and 1.2.8", "apiServer", "authorization-config", isSet],
  ["1.2.10", "apiServer", "enable-admission-plugins", has("AlwaysAdmit")],
  ["1.2.12", "apiServer", "disable-admission-plugins", has("ServiceAccount")],
  ["1.2.13", "apiServer", "disable-admission-plugins", has("NamespaceLifecycle")],
  ["1.2.14", "apiServer", "disable-admission-plugins", has("NodeRestriction")],
  ["1.2.15", "apiServer", "profiling", isNotFalse],
  ["1.2.16", "apiServer", "audit-log-path", isUnset],
  ["1.2.17", "apiServer", "audit-log-maxage", isBelow(30)],
  ["1.2.18", "apiServer", "audit-log-maxbackup", isBelow(10)],
  ["1.2.19", "apiServer", "audit-log-maxsize", isBelow(100)],
  ["1.2.21", "apiServer", "service-account-lookup", isFalse],
  ["1.2.30", "apiServer", "service-account-extend-token-expiration", isNotFalse],
  ["3.2.1", "apiServer", "audit-policy-file", isUnset],
  ["5.2.1", "apiServer", "admission-control-config-file", isUnset],
  ["5.2.1", "apiServer", "disable-admission-plugins", has("PodSecurity")],
  ["1.3.2", "controllerManager", "profiling", isNotFalse],
  ["1.3.3", "controllerManager", "use-service-account-credentials", isFalse],
  ["1.3.6", "controllerManager", "feature-gates", has("RotateKubeletServerCertificate=false")],
  ["1.3.7", "controllerManager", "bind-address", isNotLoopback],
  ["1.4.1", "scheduler", "profiling", isNotFalse],
  ["1.4.2", "scheduler", "bind-address", isNotLoopback],
  ["2.3", "etcd", "auto-tls", isTrue],
  ["2.6", "etcd", "peer-auto-tls", isTrue],
];

const KUBELET_CONTROLS: [control: string, field: string, flag: string, breaks: Breaks][] = [
  ["4.2.1", "authentication.anonymous.enabled", "anonymous-auth", isTrue],
  ["4.2.2", "authorization.mode", "authorization-mode", has("AlwaysAllow")],
  ["4.2.3", "authentication.x509.clientCAFile", "client-ca-file", (value) => value === ""],
  ["4.2.6", "makeIPTablesUtilChains", "make-iptables-util-chains", isFalse],
  ["4.2.10", "rotateCertificates", "rotate-certificates", isFalse],
];

/** Each broken control, with the setting that breaks it. */
function brokenControls({ flags, kubelet, controlPlane, podSecurity }: Setup): [string, string][] {
  const ofFlags = FLAG_CONTROLS.flatMap(([control, program, flag, breaks]): [string, string][] =>
    flags[program] && breaks(valueOf(flags[program], flag)) ? [[control, flagIn(program, flag)]] : [],
  );
  const ofKubelet = KUBELET_CONTROLS.flatMap(([control, field, flag, breaks]): [string, string][] => {
    const [byFlag, byField] = [valueOf(flags.kubelet, flag), valueAt(kubelet, field.split("."))];
    const value = byFlag ?? (typeof byField === "string" ? byField : JSON.stringify(byField));
    return breaks(value) ? [[control, byFlag === undefined ? `kubelet.${field}` : flagIn("kubelet", flag)]] : [];
  });
  if (!controlPlane || hasUnknown(controlPlane)) return [...ofFlags, ...ofKubelet];
  const { certificates, encryptSecrets, kubeProxy } = controlPlane;
  const others: [string, string, boolean][] = [
    [
      "1.2.5",
      "certificates.kubeletServing",
      !certificates.kubeletServing && !valueOf(flags.apiServer, "kubelet-certificate-authority"),
    ],
    ["5.2.1", "podSecurity.enforce", podSecurity?.enforce === "privileged"],
    ["1.2.27", "encryptSecrets", !encryptSecrets && !hasOwnEncryption(controlPlane)],
    [
      "4.3.1",
      "kubeProxy.metricsBindAddress",
      !(textAt(kubeProxy, ["metricsBindAddress"]) || "127.0.0.1").includes("127.0.0.1"),
    ],
  ];
  return [
    ...ofFlags,
    ...ofKubelet,
    ...others.flatMap(([control, setting, isBroken]): [string, string][] => (isBroken ? [[control, setting]] : [])),
  ];
}

export function benchmarkHazards(setup: Setup): Hazard[] {
  if (setup.profile !== "cis") return [];
  const admissionFile = valueOf(setup.flags.apiServer, "admission-control-config-file");
  const isExcepted = (controls: string): boolean =>
    isUnknown(setup.profileExceptions) || controls.split(" and ").every((id) => !!setup.profileExceptions?.[id]);
  return found(
    ...brokenControls(setup).map(
      ([control, setting]) =>
        !isExcepted(control) && {
          problem: `${setting} breaks control ${control} of the CIS Kubernetes Benchmark.`,
          instead: "Remove the setting, or give the control and your reason in profileExceptions.",
        },
    ),
    !!admissionFile &&
      !isExcepted("5.2.1") &&
      admissionFile !== ADMISSION_FILE && {
        problem: `${flagIn("apiServer", "admission-control-config-file")} replaces the profile's Pod Security settings, for control 5.2.1.`,
        instead: `Copy them from ${ADMISSION_FILE} into your file.`,
      },
  );
}

export function benchmarkEditHazards(before: Setup, after: Setup): Hazard[] {
  if (after.profile !== "cis" || before.profile || !after.controlPlane) return [];
  const isReplaced = (flag: string): boolean => {
    const [was, now] = [before, after].map(({ flags }) => valueOf(flags.apiServer, flag));
    return !!was && !!now && was !== now;
  };
  return [
    {
      problem:
        "The profile refuses new pods below Pod Security's baseline outside kube-system, such as most storage and network agents.",
      instead:
        "`kubectl label --dry-run=server --overwrite ns --all pod-security.kubernetes.io/enforce=baseline` lists them. First give their namespaces that label, with the value privileged, or list them in podSecurity.exemptNamespaces.",
    },
    ...["audit-policy-file", "audit-log-path", "admission-control-config-file"].filter(isReplaced).map((flag) => ({
      problem: `The profile replaces the API server's --${flag}, and taking it out does not bring that back.`,
      instead: "To keep yours, give it in apiServer.extraArgs.",
    })),
  ];
}
