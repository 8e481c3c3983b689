import { join, resolve } from "node:path";

export const CHECKOUT = resolve(__dirname, "../..");

/** Holds what the lab builds and the disks of running hosts. Outside the checkout, so that clones share it. */
const LAB_DIR = process.env.PULUMI_KUBEADM_LAB_DIR ?? "/var/cache/pulumi-kubeadm-lab";
/** Numbered: raise it when a recipe changes, so that old caches are not used. */
export const BUILD_DIR = join(LAB_DIR, "build-1");
export const RUN_DIR = join(LAB_DIR, "run");

export const BARE_ROOT = join(BUILD_DIR, "bare-root");
export const DEBIAN_12_ROOT = join(BUILD_DIR, "debian-12-root");
export const STOCKED_ROOT = join(BUILD_DIR, "stocked-root");
export const PARTS_ROOT = join(BUILD_DIR, "parts-root");
export const MIRROR_DIR = join(BUILD_DIR, "mirror");
export const REGISTRY_DIR = join(BUILD_DIR, "registry");
export const KEY_FILE = join(BUILD_DIR, "key");

export const NETWORK = "10.213.0";
/** Each IPv4 address has a twin in this /64, which ends in the same digits. */
export const ipv6Of = (address: string): string => `fd00:213::${address.split(".").at(-1)}`;
/** The hosts' default gateway, which leads nowhere. */
export const GATEWAY = `${NETWORK}.1`;
export const OUTER_ADDRESS = `${NETWORK}.2`;
export const SERVICES_ADDRESS = `${NETWORK}.3`;
export const MIRROR_URL = `http://${SERVICES_ADDRESS}`;
export const REGISTRY = `${SERVICES_ADDRESS}:5000`;

export const BUSYBOX_IMAGE = "registry.k8s.io/busybox:1";
