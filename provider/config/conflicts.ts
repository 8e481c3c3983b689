// Arguments of a cluster that are each valid, and cannot work together.
import { ETCD_DATA_DIR } from "../stored/paths";
import { runtimeConflicts } from "./container-runtime";
import { emulationConflicts } from "./emulation";
import { ENCRYPTION_FLAG } from "./flag-rules";
import { nodeRangeConflicts } from "./node-ranges";
import { AUTHENTICATION_FILE, AUTHENTICATION_FLAG } from "./oidc";
import { ADMISSION_FILE, ADMISSION_FLAG } from "./pod-security";
import { hasOwnEncryption } from "./profile";
import type { ClusterSettings } from "./settings";
import { contains, familyOf, overlaps } from "./values/addresses";
import { milliseconds } from "./values/duration";
import { areKnownFlags, flagName, setFlags, valueOf } from "./values/flags";
import { isBag, valueAt } from "./values/objects";
import { hasUnknown, isUnknown } from "./values/unknown";
import { releaseOf } from "./values/versions";

/** The fields of `etcd` that go into its static pod. */
export const ETCD_POD_SETTINGS = ["imageTag", "extraArgs", "dataDir", "resources", "probes", "extraVolumes"] as const;

function generalConflicts({
  version,
  apiServer,
  controllerManager,
  install,
  networking,
  endpoint,
  etcd,
  certificates,
  encryptSecrets,
  rotate,
}: ClusterSettings): string[] {
  const problems = runtimeConflicts(install);
  if (!hasUnknown(networking)) {
    const { podSubnet, serviceSubnet } = networking;
    if (!isUnknown(controllerManager) && !hasUnknown(controllerManager.extraArgs))
      problems.push(...nodeRangeConflicts(podSubnet, controllerManager.extraArgs));
    if (podSubnet.map(familyOf).join() !== serviceSubnet.map(familyOf).join())
      problems.push(
        "networking.podSubnet and networking.serviceSubnet must list IPv4 and IPv6 alike, in the same order.",
      );
    for (const pods of podSubnet) {
      for (const services of serviceSubnet.filter((range) => overlaps(pods, range))) {
        problems.push(`networking.podSubnet ${pods} overlaps networking.serviceSubnet ${services}. Move one of them.`);
      }
    }
    if (typeof endpoint === "object" && !hasUnknown(endpoint)) {
      if (serviceSubnet.map(familyOf)[0] === 6)
        problems.push("endpoint.virtualIp needs IPv4. List the IPv4 subnets first, or use another kind of endpoint.");
      for (const range of [...podSubnet, ...serviceSubnet].filter((cidr) => contains(cidr, endpoint.virtualIp))) {
        problems.push(
          `endpoint.virtualIp is inside ${range}. Choose a free address on the control planes' own subnet.`,
        );
      }
    }
  }
  if (Array.isArray(apiServer.extraArgs) && apiServer.extraArgs.some((flag) => /^--anonymous-auth=(f|0)/i.test(flag))) {
    problems.push(
      "--anonymous-auth=false would fail the API server's probes. Instead give --authentication-config a file whose anonymous.conditions list only /livez and /readyz.",
    );
  }
  for (const [name, login] of Object.entries(hasUnknown(install.registries) ? {} : (install.registries ?? {}))) {
    if (!login.username !== !login.password)
      problems.push(`install.registries["${name}"] has only one of username and password. Give both.`);
    else if (login.username && name === "_default" && !login.mirrors?.length)
      problems.push('install.registries["_default"] has a login and no mirrors. Name the registry that it is for.');
  }
  if (version && !isUnknown(version) && releaseOf(version).refusesEtcd35 && /^v?3\.5\./.test(etcd.imageTag ?? ""))
    problems.push(`kubeadm ${version} gives etcd flags that 3.5 lacks. Set etcd.imageTag to a 3.6 release first.`);
  if (encryptSecrets === true && hasOwnEncryption({ apiServer }))
    problems.push(
      `encryptSecrets takes over the keys of --${ENCRYPTION_FLAG}. Remove that flag and its file in this edit.`,
    );
  if (rotate?.encryptionKey && !encryptSecrets && !isUnknown(apiServer))
    problems.push(
      "rotate.encryptionKey replaces the key of encryptSecrets, which the program does not turn on. Set that to true, or remove the value.",
    );
  if (!hasUnknown(certificates)) {
    const { validity, caValidity, renewBefore = "0s" } = certificates;
    if (milliseconds(validity) < 60_000) problems.push("certificates.validity must be a minute or more.");
    if (milliseconds(renewBefore) >= milliseconds(validity))
      problems.push("certificates.renewBefore must be shorter than validity, or every run would renew.");
    if (milliseconds(caValidity) < milliseconds(validity))
      problems.push("certificates.caValidity must not be shorter than validity.");
  }
  return problems;
}

function etcdConflicts({
  etcd,
  backup,
  restore,
  encryptSecrets,
  rotate,
  certificates,
  profile,
}: ClusterSettings): (string | false)[] {
  if (isUnknown(etcd)) return [];
  const ofPods = ETCD_POD_SETTINGS.filter((name) => Object.keys(etcd[name] ?? {}).length > 0).map(
    (name) => `etcd.${name}`,
  );
  const needingPods = Object.entries({
    profile,
    backup,
    restore,
    encryptSecrets,
    "certificates.kubeletServing": certificates.kubeletServing,
    "rotate.ca": rotate?.ca,
    "rotate.serviceAccountKey": rotate?.serviceAccountKey,
  }).flatMap(([name, value]) => (value ? name : []));
  const { dataDir = ETCD_DATA_DIR, extraVolumes = [] } = etcd;
  const covering = hasUnknown([dataDir, extraVolumes])
    ? undefined
    : extraVolumes.find(
        ({ name, mountPath }) =>
          ["etcd-data", "etcd-certs"].includes(name) || `${mountPath}/`.startsWith(`${dataDir}/`),
      );
  const elsewhere = etcd.external ? "etcd.external" : etcd.hostService === true && "etcd.hostService";
  return [
    !!etcd.external &&
      etcd.hostService === true &&
      "etcd.external and etcd.hostService are two places for one etcd. Remove one.",
    elsewhere &&
      ofPods.length > 0 &&
      `${ofPods.join(" and ")} would have no effect with ${elsewhere}. Remove one or the other.`,
    !!etcd.external && !!restore && "restore cannot reach etcd.external. Remove it, and use etcd's own tools.",
    etcd.hostService === true &&
      needingPods.length > 0 &&
      `${needingPods.join(" and ")} cannot be had with etcd.hostService. Take that out, which moves etcd into static pods.`,
    !!covering &&
      `etcd.extraVolumes "${covering.name}" would hide etcd's own volume. To move its data, set etcd.dataDir.`,
  ];
}

function dnsConflicts({ coreDns, networking }: ClusterSettings): (string | false)[] {
  if (!isBag(coreDns)) return [];
  const { corefile, upstreams, stubDomains = {} } = coreDns;
  return [
    !!corefile &&
      (!!upstreams || Object.keys(stubDomains).length > 0) &&
      "coreDns.corefile replaces coreDns.upstreams and coreDns.stubDomains. Write those into it, or remove it.",
    Object.keys(stubDomains).includes(networking.dnsDomain) &&
      `coreDns.stubDomains has ${networking.dnsDomain}, which would hide every Service. Remove it.`,
  ];
}

function backupConflicts({ backup, restore }: ClusterSettings): (string | false)[] {
  if (isUnknown(backup)) return [];
  const { s3, upload, encryptTo } = backup || {};
  return [
    !!(s3 ?? upload) &&
      encryptTo === undefined &&
      `backup.${s3 ? "s3" : "upload"} sends off the cluster's keys. Give backup.encryptTo age recipients, or false to send them in the clear.`,
    !hasUnknown(restore) && !!restore?.from.s3 && !s3 && "restore.from.s3 reads the store of backup.s3. Give that too.",
  ];
}

/** A flag of the user's own would override the argument's, which then did nothing. */
function impliedConflicts({
  apiServer,
  podSecurity,
  oidc,
  metrics,
  certificates,
}: ClusterSettings): (string | false)[] {
  const flags = isUnknown(apiServer) || hasUnknown(apiServer.extraArgs) ? undefined : apiServer.extraArgs;
  const isOverridden = (flag: string, path: string): boolean => !!flags && valueOf(flags, flag) !== path;
  return [
    isBag(podSecurity) &&
      isOverridden(ADMISSION_FLAG, ADMISSION_FILE) &&
      `podSecurity has no effect beside your own --${ADMISSION_FLAG}. Remove one.`,
    Array.isArray(oidc) &&
      (isOverridden(AUTHENTICATION_FLAG, AUTHENTICATION_FILE) || !!flags?.some((flag) => flag.startsWith("--oidc-"))) &&
      `oidc cannot be had beside your own --${AUTHENTICATION_FLAG} or --oidc-* flags. Remove one.`,
    metrics === true &&
      certificates.kubeletServing === false &&
      "metrics needs certificates.kubeletServing, to verify the kubelets. Do not turn that off.",
  ];
}

/** By an API server's flag: the start of the flags beside which it does not start. */
const EXCLUSIVE_FLAGS = {
  [AUTHENTICATION_FLAG]: ["oidc-"],
  "authorization-config": ["authorization-mode", "authorization-webhook-"],
};

function exclusiveFlags({ apiServer, oidc }: ClusterSettings): string[] {
  const flags = valueAt(apiServer, ["extraArgs"]);
  // `impliedConflicts` has the words for the file of `oidc`.
  const names = areKnownFlags(flags)
    ? setFlags(flags)
        .map(flagName)
        .filter((name) => !oidc || name !== AUTHENTICATION_FLAG)
    : [];
  return Object.entries(EXCLUSIVE_FLAGS).flatMap(([file, starts]) => {
    const other = names.includes(file) && names.find((name) => starts.some((start) => name.startsWith(start)));
    return other
      ? `the API server does not start with both --${other} and --${file}. Write the first into the second's file.`
      : [];
  });
}

function isApiPortANodePort({ apiPort, apiServer }: ClusterSettings): boolean {
  if (!apiPort || isUnknown(apiServer) || hasUnknown([apiPort, apiServer.extraArgs])) return false;
  const range = valueOf(apiServer.extraArgs, "service-node-port-range") ?? "30000-32767";
  const [first = 0, last = 0] = range.split("-").map(Number);
  return first <= apiPort && apiPort <= last;
}

export const conflicts = (settings: ClusterSettings): string[] =>
  [
    ...generalConflicts(settings),
    ...etcdConflicts(settings),
    ...backupConflicts(settings),
    ...dnsConflicts(settings),
    ...impliedConflicts(settings),
    ...exclusiveFlags(settings),
    ...emulationConflicts(settings),
    !hasUnknown(settings.window) &&
      !!settings.window?.from &&
      settings.window.from === settings.window.to &&
      'window.from and window.to are the same. For whole days, write "00:00" and "24:00".',
    isApiPortANodePort(settings) &&
      "apiPort is in the range of NodePorts, where a Service could take its traffic. Choose another.",
    settings.install.source === "preinstalled" &&
      !!settings.upgradeVia?.length &&
      'upgradeVia needs each release\'s own kubeadm, which install.source "preinstalled" cannot fetch. Upgrade one release at a time.',
  ].filter((problem) => problem !== false);
