// Settings that a machine forgets or undoes at boot. One script makes them, now and before each start of the kubelet.
import type { HostSettings } from "../config/host";
import { bootScriptUnit } from "../config/render/units";
import { ofFamily } from "../config/values/addresses";
import { unique } from "../config/values/objects";
import { isSysctlPattern, printedSysctl, sysctlPath } from "../config/values/sysctls";
import { namedAtBoot } from "../plan/kept";
import { keeping } from "../runtime/kept-settings";
import { managed } from "../runtime/managed";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { hasFile, writeFile } from "../scripts/files";
import { lines, PREAMBLE, type Script, sh, using } from "../scripts/script";
import { enable, isRunning, systemctl, unitPath } from "../scripts/systemd";
import { HOST_SCRIPT as SCRIPT } from "../stored/paths";

const UNIT = "pulumi-kubeadm-host";
/** Sorts after 99-sysctl.conf, so a `sysctl --system` keeps these too. */
const SYSCTL_FILE = "/etc/sysctl.d/99-zz-pulumi-kubeadm.conf";
/** Sorts before `SYSCTL_FILE`, which therefore wins. */
export const USER_SYSCTL_FILE = "/etc/sysctl.d/99-zy-pulumi-kubeadm.conf";
const SYSCTLS = ["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"];
const IPV6_SYSCTLS = ["net.ipv6.conf.all.forwarding", "net.bridge.bridge-nf-call-ip6tables"];
const ALIAS_MARK = " # pulumi-kubeadm";

/** networkd removes routes and rules that it did not make, when it restarts or a link changes. */
const NETWORKD_FILE = {
  path: "/etc/systemd/networkd.conf.d/50-pulumi-kubeadm.conf",
  content: "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n",
};
const NETWORK_MANAGER_FILE = {
  path: "/etc/NetworkManager/conf.d/50-pulumi-kubeadm.conf",
  content: `[device-pulumi-kubeadm]\nmanaged=0\nmatch-device=${["kubeadm*", "cni*", "flannel*", "cali*", "tunl*", "vxlan.calico"].map((name) => `interface-name:${name}`).join(",")}\n`,
};
/** A full reload also rewrites /etc/resolv.conf, and drops name servers that were put there by hand. */
const keepNetworkManagerOff = sh`if systemctl -q is-active NetworkManager && ! ${hasFile(NETWORK_MANAGER_FILE)}; then
  ${writeFile(NETWORK_MANAGER_FILE)}; nmcli general reload conf || systemctl reload NetworkManager
fi`;

const hasNoSwap = sh`[ "$(wc -l </proc/swaps)" -le 1 ]`;

/** A link that forwards ignores router advertisements, and loses its default route, unless accept_ra is 2. */
const forwardIpv6 = sh`for file in /proc/sys/net/ipv6/conf/*/accept_ra; do
  case $file in */all/* | */default/* | */veth* | */kubeadm*) continue ;; esac
  [ "$(cat "$file")" != 1 ] || [ "$(cat "\${file%/*}/forwarding")" = 1 ] || echo 2 >"$file"
done
sysctl -q -w ${IPV6_SYSCTLS.map((name) => `${name}=1`)}`;

const aliasLines = (aliases: Record<string, string>): string =>
  Object.keys(aliases)
    .sort()
    .map((name) => `${aliases[name]} ${name}${ALIAS_MARK}`)
    .join("\n");

const hasAliases = (aliases: Record<string, string>): Script =>
  sh`[ "$(grep ${`${ALIAS_MARK}$`} /etc/hosts)" = ${aliasLines(aliases)} ]`;

/** Our aliases go first in /etc/hosts, as the first match wins. The file is rewritten in place, since it may be a mount. */
const writeAliases = (aliases: Record<string, string>): Script => sh`if ! ${hasAliases(aliases)}; then
  others=$(grep -v ${`${ALIAS_MARK}$`} /etc/hosts || true)
  printf '%s\n' ${[aliasLines(aliases)].filter(Boolean)} "$others" >/etc/hosts
fi`;

/** A module that is built into the kernel may have no folder in /sys/module. */
const isLoaded = (name: string): Script =>
  sh`{ [ -d ${`/sys/module/${name.replaceAll("-", "_")}`} ] || { modprobe -qn ${name} && ! modprobe -qn --first-time ${name}; }; }`;

/** systemd applies a pattern to each new link. The dash has a sysctl from before procps 4, which knows no patterns, pass over it. */
const sysctlLine = ([name, value]: [string, string]): string =>
  `${isSysctlPattern(name) ? "-" : ""}${name} = ${value}\n`;

/** Runs `action` with `$file` set to each setting that the name or pattern stands for. */
const eachSysctl = (name: string, action: Script): Script =>
  sh`(pattern=${`/proc/sys/${sysctlPath(name)}`}; for file in $pattern; do [ ! -e "$file" ] || { ${action}; } || exit; done)`;

/** A setting that is `named` by itself wins over a pattern. */
function hasSysctl(name: string, value: string, named: string[]): Script {
  const isValue = (read: Script): Script =>
    sh`${read} | tr -s '\t' ' ' | grep -qxF -e ${value} -e ${printedSysctl(value)}`;
  if (!isSysctlPattern(name)) return isValue(sh`sysctl -n ${name}`);
  const files = named.map((other) => `/proc/sys/${sysctlPath(other)}`);
  return eachSysctl(name, sh`printf '%s\n' ${files} | grep -qxF "$file" || ${isValue(sh`head -n 1 "$file"`)}`);
}

export const configureBoot = (remote: Remote, host: HostSettings): Step =>
  keeping(remote, namedAtBoot(host), (kept) =>
    setUpKernel(remote, {
      ...host,
      allowsSwap: kept.allowsSwap ?? host.allowsSwap,
      hostAliases: { ...kept.hostAliases, ...host.hostAliases },
      sysctls: { ...kept.sysctls, ...host.sysctls },
      kernelModules: [...Object.keys(kept.kernelModules ?? {}), ...(host.kernelModules ?? [])],
    }),
  );

function setUpKernel(remote: Remote, host: HostSettings): Step {
  const { allowsSwap, hostAliases, cluster } = host;
  const modules = unique(host.kernelModules ?? []).sort();
  const own = Object.entries(host.sysctls ?? {}).sort();
  const ownFile = { path: USER_SYSCTL_FILE, content: own.map(sysctlLine).join("") };
  const [patterns, named] = [true, false].map((is) => own.filter(([name]) => isSysctlPattern(name) === is));
  const hasIpv6 = ofFamily(6, cluster.networking.podSubnet).length > 0;
  const sysctls = [...SYSCTLS, ...(hasIpv6 ? IPV6_SYSCTLS : [])];
  const script = lines([
    PREAMBLE,
    sh`grep -qw overlay /proc/filesystems || modprobe overlay`,
    sh`[ -d /proc/sys/net/bridge ] || modprobe br_netfilter`,
    sh`sysctl -q -p ${SYSCTL_FILE}`,
    hasIpv6 && forwardIpv6,
    !allowsSwap && sh`${hasNoSwap} || swapoff -a`,
    writeAliases(hostAliases),
    // The user's settings come last, so that one which fails holds back none of the others.
    ...modules.map((name) => sh`${isLoaded(name)} || modprobe ${name}`),
    ...patterns!.map(([name, value]) => eachSysctl(name, sh`printf '%s\n' ${value} >"$file"`)),
    own.length > 0 && sh`sysctl -q -p ${USER_SYSCTL_FILE}`,
  ]);
  const after = "swap.target systemd-sysctl.service cloud-init.service cloud-init-network.service";
  return managed(remote, {
    name: "set up the kernel",
    files: [
      { path: SYSCTL_FILE, content: SYSCTLS.map((name) => `${name} = 1\n`).join("") },
      NETWORKD_FILE,
      ...(own.length > 0 ? [ownFile] : []),
      { path: SCRIPT, content: `${script.text}\n` },
      { path: unitPath(UNIT), content: bootScriptUnit("Kernel settings and host names for Kubernetes", SCRIPT, after) },
    ],
    checks: {
      [`${UNIT}.service is off`]: isRunning(UNIT),
      ...Object.fromEntries(sysctls.map((name) => [`${name} is off`, sh`[ "$(sysctl -n ${name})" = 1 ]`])),
      ...(!allowsSwap && { "swap is on": hasNoSwap }),
      "/etc/hosts differs from hostAliases": hasAliases(hostAliases),
      ...Object.fromEntries(modules.map((name) => [`the module ${name} is not loaded`, isLoaded(name)])),
      ...Object.fromEntries(
        own.map(([name, value]) => [
          `the sysctl ${name} differs`,
          hasSysctl(
            name,
            value,
            named!.map(([other]) => other),
          ),
        ]),
      ),
    },
    activate: lines([
      using("sysctls", sh`track_sysctls ${own.map(([name]) => name)}`),
      keepNetworkManagerOff,
      enable(UNIT),
      systemctl("restart", UNIT),
    ]),
  });
}
