import gte from "semver/functions/gte";
import { minorOf } from "./values/versions";

/**
 * Each row applies from its release until the next row. The table only serves to list the images to mirror: machines
 * ask their own kubeadm.
 */
const TAGS = [
  { from: "1.31.0", etcd: "3.5.15-0", coredns: "v1.11.1", pause: "3.10" },
  { from: "1.31.1", etcd: "3.5.15-0", coredns: "v1.11.3", pause: "3.10" },
  { from: "1.31.14", etcd: "3.5.24-0", coredns: "v1.11.3", pause: "3.10" },
  { from: "1.32.0", etcd: "3.5.16-0", coredns: "v1.11.3", pause: "3.10" },
  { from: "1.32.10", etcd: "3.5.24-0", coredns: "v1.11.3", pause: "3.10" },
  { from: "1.33.0", etcd: "3.5.21-0", coredns: "v1.12.0", pause: "3.10" },
  { from: "1.33.6", etcd: "3.5.24-0", coredns: "v1.12.0", pause: "3.10" },
  { from: "1.34.0", etcd: "3.6.4-0", coredns: "v1.12.1", pause: "3.10.1" },
  { from: "1.34.2", etcd: "3.6.5-0", coredns: "v1.12.1", pause: "3.10.1" },
  { from: "1.35.0", etcd: "3.6.6-0", coredns: "v1.13.1", pause: "3.10.1" },
  { from: "1.36.0", etcd: "3.6.8-0", coredns: "v1.14.2", pause: "3.10.2" },
  { from: "1.37.0", etcd: "3.7.0-0", coredns: "v1.14.6", pause: "3.10.2" },
];

export const imageTagsOf = (version: string): (typeof TAGS)[number] =>
  TAGS.findLast(({ from }) => gte(version.replace(/-.*/, ""), from))!;

/** The newest release of a minor version that the table has. */
export const knownReleaseOf = (minor: number): string => TAGS.findLast(({ from }) => minorOf(from) === minor)!.from;
