import { join } from "node:path";
import { bash, exec } from "../exec";
import {
  BARE_ROOT,
  BUILD_DIR,
  DEBIAN_12_ROOT,
  GATEWAY,
  KEY_FILE,
  MIRROR_DIR,
  MIRROR_URL,
  PARTS_ROOT,
  STOCKED_ROOT,
} from "../settings";
import { once, removeTree } from "./cache";

/** What a minimal cloud image has. */
export const BARE_PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps,kmod,ca-certificates";
/** What hosts can install from the lab's apt repository. */
const OFFERED_PACKAGES = "curl iptables nftables conntrack haproxy keepalived";
/** Programs for the mirror, the images and the services container. */
const PART_PACKAGES =
  "containerd,runc,iptables,nftables,conntrack,etcd-server,etcd-client,busybox-static,docker-registry,apt-utils,haproxy";
export const CONTAINERD_2_ROOT = join(BUILD_DIR, "containerd-2-root");

export async function bootstrap(suite: string, root: string, options: string[]): Promise<void> {
  await removeTree(root);
  const lean = ["path-exclude=/usr/share/doc/*", "path-exclude=/usr/share/locale/*", "force-unsafe-io"];
  await exec(["mmdebstrap", "--quiet", ...lean.map((option) => `--dpkgopt=${option}`), ...options, suite, root]);
}

/** `offered` go in the mirror's folder `name`, which is the root's apt repository. */
async function buildHostRoot(suite: string, root: string, name: string, offered: string): Promise<void> {
  const repository = join(MIRROR_DIR, name);
  await removeTree(repository);
  await bash('mkdir -p "$1"; [[ -e $2.pub ]] || ssh-keygen -q -t ed25519 -N "" -C lab -f "$2"', repository, KEY_FILE);
  await bootstrap(suite, root, [
    "--variant=minbase",
    `--include=${BARE_PACKAGES}`,
    `--customize-hook=chroot "$1" apt-get install -qy --download-only --no-install-recommends ${offered}`,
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
    echo 'deb [trusted=yes] ${MIRROR_URL}/${name} ./' >etc/apt/sources.list`,
    root,
    KEY_FILE,
  );
}

export async function buildRoots(): Promise<void> {
  await Promise.all([
    once("bare-root", () => buildHostRoot("trixie", BARE_ROOT, "apt", OFFERED_PACKAGES)),
    once("parts-root", () => bootstrap("trixie", PARTS_ROOT, ["--variant=minbase", `--include=${PART_PACKAGES}`])),
  ]);
  await once("containerd-2", () => extract("forky", CONTAINERD_2_ROOT, "containerd"));
}

/** Debian testing's index expires within a week, so a snapshot mirror's is stale. Its signature is still checked. */
const extract = (suite: string, root: string, name: string): Promise<void> =>
  bootstrap(suite, root, ["--variant=extract", `--include=${name}`, '--aptopt=Acquire::Check-Valid-Until "false"']);

/** The program of Debian 11's ufw 0.36, as a compressed tar file in base64. */
export async function buildOldUfw(): Promise<string> {
  const root = join(BUILD_DIR, "old-ufw-root");
  await once("old-ufw", () => extract("bullseye", root, "ufw"));
  return bash('tar -cz -C "$1" usr/sbin/ufw usr/lib/python3/dist-packages/ufw | base64', root);
}

/** Runs Debian's promtool, with `text` on its standard input. */
export async function promtool(text: string, ...args: string[]): Promise<string> {
  const root = join(BUILD_DIR, "promtool-root");
  await once("promtool", () => extract("trixie", root, "promtool"));
  return bash('printf "%s\\n" "$2" | "$1/usr/bin/promtool" "${@:3}"', root, text, ...args);
}

/** Adds age and rclone to the bare hosts' apt repository. */
export const offerBackupPrograms = (): Promise<void> =>
  once("backup-programs", async () => {
    const root = join(BUILD_DIR, "backup-programs-root");
    const copy = `--extract-hook=cd "$1"/var/cache/apt/archives && cp age_*.deb rclone_*.deb '${join(MIRROR_DIR, "apt")}'`;
    await bootstrap("trixie", root, ["--variant=extract", "--include=age,rclone", copy]);
    await removeTree(root);
    await indexRepository("apt");
  });

export const indexRepository = (name: string): Promise<string> =>
  bash(
    `cd "$1"; for file in *%3a*; do [[ ! -e $file ]] || mv "$file" "\${file/\\%3a/-}"; done
    rm -rf "$2/tmp/apt"; cp -al . "$2/tmp/apt"
    chroot "$2" sh -c 'cd /tmp/apt && rm -f Packages Release && apt-ftparchive packages . >Packages && apt-ftparchive release . >../Release'
    cp "$2/tmp/apt/Packages" "$2/tmp/Release" .`,
    join(MIRROR_DIR, name),
    PARTS_ROOT,
  );

/** It can also install what the tests of a machine's quirks need. */
export const buildDebian12 = (): Promise<void> =>
  once("debian-12-root", async () => {
    const offered = `${OFFERED_PACKAGES} containerd systemd-resolved faketime fish`;
    await buildHostRoot("bookworm", DEBIAN_12_ROOT, "apt-12", offered);
    await indexRepository("apt-12");
  });

/** Debian 13, with a repository that also has firewalls, dnf, and Ubuntu's choice of coreutils and sudo. */
export const buildStocked = (): Promise<void> =>
  once("stocked-root", async () => {
    const more = "ufw firewalld network-manager dnf rpm createrepo-c rust-coreutils sudo-rs apparmor jq";
    await buildHostRoot("trixie", STOCKED_ROOT, "apt-stocked", `${OFFERED_PACKAGES} ${more}`);
    await indexRepository("apt-stocked");
  });
