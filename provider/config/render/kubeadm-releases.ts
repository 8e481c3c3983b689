// What one release of kubeadm stores in a ClusterConfiguration, and another would refuse or we would take for a setting.
import { isDeepStrictEqual } from "node:util";
import { type Bag, isBag, omit, valueAt } from "../values/objects";
import { minorOf } from "../values/versions";

/** kubeadm's own feature gates, each with the first minor release that refuses it. */
export const REMOVED_KUBEADM_GATES: Record<string, number> = {
  UpgradeAddonsBeforeControlPlane: 31,
  EtcdLearnerMode: 33,
  WaitForAllControlPlaneComponents: 35,
  ControlPlaneKubeletLocalMode: 36,
  NodeLocalCRISocket: 37,
  PublicKeysECDSA: 37,
};

/** kubeadm refuses a gate that it has removed. Dropping one changes nothing, except PublicKeysECDSA, which has become a field. */
export function withoutRemovedGates(configuration: Bag, version: string): Bag {
  const gates = isBag(configuration.featureGates) ? configuration.featureGates : {};
  const removed = Object.keys(gates).filter((name) => (REMOVED_KUBEADM_GATES[name] ?? Infinity) <= minorOf(version));
  if (removed.length === 0) return configuration;
  const keepsEcdsa = removed.includes("PublicKeysECDSA") && gates.PublicKeysECDSA === true;
  return {
    ...configuration,
    featureGates: omit(gates, removed),
    ...(keepsEcdsa && { encryptionAlgorithm: "ECDSA-P256" }),
  };
}

/**
 * From 1.35, kubeadm stores an external etcd's `endpoints` again as `httpEndpoints`. Kept as a setting, that copy would
 * outlive a change of the endpoints.
 */
export function withoutDefaultHttpEndpoints(configuration: Bag, withEndpoints: object = configuration): Bag {
  const { etcd } = configuration;
  if (!isBag(etcd) || !isBag(etcd.external)) return configuration;
  return isDeepStrictEqual(etcd.external.httpEndpoints, valueAt(withEndpoints, ["etcd", "external", "endpoints"]))
    ? { ...configuration, etcd: { ...etcd, external: omit(etcd.external, ["httpEndpoints"]) } }
    : configuration;
}

/**
 * kubeadm leaves etcd as it is if the stored tag is older than the running one. So a pin that the upgrading edit removes
 * must leave the ConfigMap before kubeadm reads it.
 */
export function withEtcdTag(configuration: Bag, imageTag: string | undefined): Bag {
  const { etcd } = configuration;
  if (!isBag(etcd) || !isBag(etcd.local)) return configuration;
  return {
    ...configuration,
    etcd: { ...etcd, local: { ...omit(etcd.local, ["imageTag"]), ...(imageTag && { imageTag }) } },
  };
}
