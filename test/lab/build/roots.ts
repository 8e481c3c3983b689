import { join } from "node:path";
import { bash, exec } from "../exec";
import { BARE_ROOT, BUILD_DIR, GATEWAY, KEY_FILE, MIRROR_DIR, MIRROR_URL, PARTS_ROOT } from "../settings";
import { once, removeTree } from "./cache";

/** What a minimal cloud image has. */
const BARE_PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps,kmod,ca-certificates";
/** What hosts can install from the lab's apt repository. */
const OFFERED_PACKAGES = "curl iptables nftables conntrack haproxy keepalived";
/** Programs for the mirror, the images and the services container. */
const PART_PACKAGES =
  "containerd,runc,iptables,nftables,conntrack,etcd-server,etcd-client,busybox-static,docker-registry,apt-utils,haproxy";
export const CONTAINERD_2_ROOT = join(BUILD_DIR, "containerd-2-root");

async function bootstrap(suite: string, root: string, options: string[]): Promise<void> {
  await removeTree(root);
  const lean = ["path-exclude=/usr/share/doc/*", "path-exclude=/usr/share/locale/*", "force-unsafe-io"];
  await exec(["mmdebstrap", "--quiet", ...lean.map((option) => `--dpkgopt=${option}`), ...options, suite, root]);
}

async function buildBareRoot(): Promise<void> {
  const repository = join(MIRROR_DIR, "apt");
  await removeTree(repository);
  await bash('mkdir -p "$1"; rm -f "$2" "$2.pub"; ssh-keygen -q -t ed25519 -N "" -C lab -f "$2"', repository, KEY_FILE);
  await bootstrap("trixie", BARE_ROOT, [
    "--variant=minbase",
    `--include=${BARE_PACKAGES}`,
    `--customize-hook=chroot "$1" apt-get install -qy --download-only --no-install-recommends ${OFFERED_PACKAGES}`,
    `--customize-hook=cp "$1"/var/cache/apt/archives/*.deb '${repository}'`,
  ]);
  await bash(
    `cd "$1"
    chroot . useradd -m -s /bin/bash ops
    echo 'ops ALL=(ALL) NOPASSWD:ALL' >etc/sudoers.d/ops
    for home in home/ops root; do install -D -m 644 "$2.pub" $home/.ssh/authorized_keys; done
    # These would change the kernel that all hosts share, or the machine's consoles.
    chroot . systemctl -q mask systemd-sysctl systemd-modules-load systemd-binfmt getty.target apt-daily.timer apt-daily-upgrade.timer fstrim.timer
    rm -f etc/ssh/ssh_host_* etc/apt/sources.list.d/* etc/resolv.conf var/lib/dbus/machine-id
    : >etc/machine-id
    printf 'nameserver ${GATEWAY}\n' >etc/resolv.conf
    echo 'deb [trusted=yes] ${MIRROR_URL}/apt ./' >etc/apt/sources.list`,
    BARE_ROOT,
    KEY_FILE,
  );
}

export async function buildRoots(): Promise<void> {
  await Promise.all([
    once("bare-root", buildBareRoot),
    once("parts-root", () => bootstrap("trixie", PARTS_ROOT, ["--variant=minbase", `--include=${PART_PACKAGES}`])),
  ]);
  // Debian testing's index expires within a week, so a snapshot mirror's is stale. Its signature is still checked.
  const options = ["--variant=extract", "--include=containerd", '--aptopt=Acquire::Check-Valid-Until "false"'];
  await once("containerd-2", () => bootstrap("forky", CONTAINERD_2_ROOT, options));
}
