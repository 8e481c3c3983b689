// Leaves a machine ready to join any cluster. Software stays.
import { Etcd } from "../clients/etcd";
import { hasEtcdMember, type MemberContext } from "../clients/node-context";
import { removeFence } from "../components/backup/fence";
import { removeSchedule } from "../components/backup/schedule";
import { removeHaproxy, removeKeepalived } from "../components/endpoint";
import { removeNodeNetwork } from "../components/network/node-script";
import { removeAllFiles } from "../components/user-files";
import type { Role } from "../config/settings";
import { type Permit, permitFor } from "../plan/reset";
import { together } from "../runtime/concurrency";
import { runJob } from "../runtime/jobs";
import { claimantOf, markIncomplete, readMachine } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import { begin } from "../runtime/step";
import { lines, type Script, sh } from "../scripts/script";
import {
  AFTER_JOIN_MARKER,
  CONFIG_DIR,
  CRI_SOCKET,
  DROP_IN,
  GUARD_FILE,
  INCOMPLETE_MARKER,
  INHERITANCE_FILE,
  KUBELET_CONFIG_COPY,
  MANIFESTS_DIR,
  PATCHES_DIR,
  PKI_DIR,
  POD_RECORD_FILE,
  RECORD_DIR,
  RESTART_MARKER,
  UID_FILE,
  UNDO_DIR,
} from "../stored/paths";

/** Runs `unmount` on each $path below the kubelet's $root, deepest first. The table writes a space as \040, and printf wants \0040. */
const eachMount = (pattern: Script, unmount: Script): Script => sh`
  root=$(readlink -f /var/lib/kubelet)
  cut -d ' ' -f 2 /proc/self/mounts | sed 's/\\0/\\00/g' | sort -r | while read -r escaped; do
    path=$(printf %b "$escaped")
    case $path in ${pattern}) ${unmount} || true ;; esac
  done`;

/**
 * `kubeadm reset` deletes across mounts, and hangs on an API that does not answer. So it runs in a mount namespace
 * of its own, with empty folders in place of the real ones, which leaves it the containers to stop.
 */
const maskedReset = sh`${eachMount(sh`"$root"/*`, sh`umount -l "$path"`)}
  for dir in /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/lib/cni; do [ ! -d $dir ] || mount -t tmpfs tmpfs $dir; done
  kubeadm reset -f --cri-socket ${CRI_SOCKET}`;

const podContainers = sh`timeout 20 ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"' 2>/dev/null`;

/** With no CNI file, containerd leaves a pod's network namespace, and so its link. Other runtimes name theirs alike. */
const removeContainer = sh`
  for name in $(ctr -n k8s.io containers info "$id" | grep -Eo '/netns/cni-[0-9a-f-]+' | cut -d / -f 3); do ip netns del "$name" || true; done
  ctr -n k8s.io tasks rm -f "$id" 2>/dev/null || true; ctr -n k8s.io containers rm "$id" || true`;

/** kubeadm gives up on a pod that takes seconds to stop, and misses a container that was made as its pod went. */
const stopContainers = sh`
  systemctl -q disable --now kubelet 2>/dev/null || true
  systemctl start containerd 2>/dev/null || true
  for try in 1 2; do
    ! command -v kubeadm >/dev/null || timeout 180 unshare -m sh -ec ${maskedReset.text} || true
    [ -n "$(${podContainers})" ] || break
  done
  ! timeout 20 ctr -n k8s.io tasks ls 2>/dev/null | grep -q RUNNING || { echo 'Some containers would not stop. A reboot ends them.'; exit 1; }
  for id in $(${podContainers}); do ${removeContainer}; done`;

const unmountVolumes = eachMount(
  sh`"$root"/pods/* | "$root"/plugins/*`,
  sh`timeout 20 umount "$path" || umount -l "$path"`,
);

/** A bind mount that is not recursive shows a folder without what is mounted inside it, even from the same disk. */
const emptyWithoutCrossingMounts = (dirs: string[]): Script =>
  sh`unshare -m sh -ec ${
    sh`view=$(mktemp -d /run/pulumi-kubeadm.XXXXXX)
    for dir; do
      [ -d "$dir" ] || continue
      mount --bind "$dir" "$view"
      find "$view" -mindepth 1 ! -path "$view/lost+found" ! -path "$view/lost+found/*" -delete 2>/dev/null || true
      umount "$view"
    done
    rmdir "$view"`.text
  } sh ${dirs}`;

const RULES = "KUBE-|CNI-|PULUMI-KUBEADM|FLANNEL-|cali[-:]";
const removeRules = sh`
  for tool in iptables ip6tables; do
    rules=$($tool-save 2>/dev/null) || continue
    ! printf '%s\n' "$rules" | grep -Eq ${RULES} || printf '%s\n' "$rules" | grep -Ev ${RULES} | $tool-restore
  done
  for family in ip ip6; do nft delete table $family kube-proxy 2>/dev/null || true; done
  ip link del kube-ipvs0 2>/dev/null || true`;

export function resetScript(role: Role): Script {
  const data = [
    MANIFESTS_DIR,
    PKI_DIR,
    "/etc/kubernetes/tmp",
    "/var/lib/kubelet",
    "/var/lib/cni",
    "/var/log/pods",
    "/var/log/containers",
    PATCHES_DIR,
  ];
  const kubeconfigs = ["admin", "super-admin", "kubelet", "bootstrap-kubelet", "controller-manager", "scheduler"];
  return lines([
    markIncomplete,
    removeKeepalived,
    removeSchedule,
    removeFence,
    // Only a machine that ran etcd has data of ours there. The marker outlives the manifest.
    role === "controlPlane" && sh`[ ! -e ${MANIFESTS_DIR}/etcd.yaml ] || : >${RECORD_DIR}/ran-etcd`,
    stopContainers,
    unmountVolumes,
    removeAllFiles,
    emptyWithoutCrossingMounts(data),
    sh`[ ! -e ${RECORD_DIR}/ran-etcd ] || { ${emptyWithoutCrossingMounts(["/var/lib/etcd"])}; rm ${RECORD_DIR}/ran-etcd; }`,
    removeHaproxy,
    removeNodeNetwork,
    removeRules,
    sh`rm -f ${kubeconfigs.map((name) => `/etc/kubernetes/${name}.conf`)} ${DROP_IN} ${GUARD_FILE} ${UID_FILE} ${AFTER_JOIN_MARKER}`,
    sh`rm -rf ${[UNDO_DIR, KUBELET_CONFIG_COPY, POD_RECORD_FILE, INHERITANCE_FILE, RESTART_MARKER]}`,
    sh`systemctl daemon-reload; sync -f ${CONFIG_DIR} /var/lib; rm ${INCOMPLETE_MARKER}`,
  ]);
}

export async function resetMember(remote: Remote, role: Role, _permit: Permit): Promise<void> {
  await begin(remote, "reset");
  await runJob(remote, { name: "reset", purpose: "reset the machine", script: resetScript(role) });
}

/** Erases a node's data, once the other control planes say that etcd no longer counts on it. */
export async function resetNode(context: MemberContext): Promise<void> {
  const { remote, api, machine, role, clusterId } = context;
  const [state, etcd] = await together(
    readMachine(remote),
    hasEtcdMember(context) ? new Etcd(api.controlPlanes.without(machine)).members() : undefined,
  );
  const claimant = claimantOf(machine);
  await resetMember(
    remote,
    role,
    permitFor(remote.label, { action: "reset node", machine: state, claimant, clusterId, etcd }),
  );
}
