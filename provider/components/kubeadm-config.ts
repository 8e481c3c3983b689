// kubeadm's ConfigMap. Joins and upgrades read it, so it must say what the control planes run.
import { isDeepStrictEqual } from "node:util";
import { kubeadmWith } from "../clients/kubeadm";
import type { Api } from "../clients/kubernetes";
import type { MemberContext } from "../clients/node-context";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import { hasOwnEncryption } from "../config/profile";
import { configuredFlags, fullConfiguration } from "../config/render/control-plane-spec";
import { extraArgs, localConfiguration } from "../config/render/kubeadm";
import { withoutDefaultHttpEndpoints } from "../config/render/kubeadm-releases";
import { controlPlaneSpecOf } from "../config/render/pod-settings";
import { readConfig, toYaml } from "../config/render/yaml";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { milliseconds } from "../config/values/duration";
import { flagName } from "../config/values/flags";
import { parseConfigFile } from "../config/values/kubernetes-yaml";
import { asJson, type Bag, isBag, mapValues, pick } from "../config/values/objects";
import { HostError, RERUN } from "../errors";
import { changedPaths } from "../plan/changes";
import { type ConfigMap, configMapSchema } from "../plan/objects";
import type { Step } from "../runtime/step";
import { ENCRYPTION_FILE } from "../stored/credentials";
import { ETCD_DATA_DIR } from "../stored/paths";
import { readCredentialRecord } from "./credential-record";
import { readPods } from "./static-pod-rendering";

const CHANGEABLE = ["apiServer", "controllerManager", "scheduler", "etcd", "proxy", "dns", "certificateValidityPeriod"];

export const KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

/** Taken for empty, a damaged configuration would be replaced by one without the cluster's own settings. */
export function configurationIn(stored: ConfigMap | undefined): Bag {
  const text = stored?.data?.ClusterConfiguration ?? "";
  if (parseConfigFile(text) !== undefined) return withoutDefaultHttpEndpoints(readConfig(text));
  throw new HostError("The ConfigMap kube-system/kubeadm-config", {
    problem: "its ClusterConfiguration is not valid YAML",
    next: `Correct it, ${RERUN}`,
  });
}

export const storedConfiguration = async (api: Api): Promise<Bag> =>
  configurationIn(await api.get(KUBEADM_CONFIG, configMapSchema));

/** Sets some top-level fields, and leaves the rest as it is. */
export async function amendConfiguration(api: Api, fields: Bag): Promise<void> {
  const stored = await storedConfiguration(api);
  const amended = { ...stored, ...fields };
  if (isDeepStrictEqual(stored, amended)) return;
  await api.request({
    method: "PATCH",
    path: KUBEADM_CONFIG,
    body: { data: { ClusterConfiguration: toYaml(amended) } },
  });
}

/** An adopted cluster may have no controlPlaneEndpoint, and without one kubeadm joins no second control plane. */
export async function storeEndpoint(api: Api, controlPlaneEndpoint: string): Promise<void> {
  if (!(await storedConfiguration(api)).controlPlaneEndpoint) await amendConfiguration(api, { controlPlaneEndpoint });
}

/**
 * Normalizes a configuration for comparison: kubeadm drops empty values, adds etcd's dataDir, and reformats durations.
 */
function normalized(value: unknown, key = ""): unknown {
  if (key === "certificateValidityPeriod") return milliseconds(String(value));
  if (key === "dataDir" && value === ETCD_DATA_DIR) return undefined;
  if (Array.isArray(value)) return value.length > 0 ? value.map((item) => normalized(item)) : undefined;
  if (!isBag(value)) return value || undefined;
  const entries = Object.entries(mapValues(value, normalized)).filter(([, inner]) => inner !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** With the flag of `encryptSecrets` there, Secrets stay readable after a `kubeadm upgrade` by hand. */
function withEncryptionFlag(
  configuration: Bag,
  isEncrypting: boolean | undefined,
  cluster: ClusterForControlPlane,
): Bag {
  if (isEncrypting === undefined || (!isEncrypting && hasOwnEncryption(cluster))) return configuration;
  const others = configuredFlags(configuration, "apiServer").filter((flag) => flagName(flag) !== ENCRYPTION_FLAG);
  const flags = [...others, ...(isEncrypting ? [`--${ENCRYPTION_FLAG}=${ENCRYPTION_FILE}`] : [])];
  return {
    ...configuration,
    apiServer: { ...(isBag(configuration.apiServer) && configuration.apiServer), extraArgs: extraArgs(flags) },
  };
}

/** Comes after the node's own restart, so that a setting which does not work is never stored. */
export function storeConfiguration(context: MemberContext<ClusterForControlPlane>): Step {
  const { api, remote, machine } = context;
  const spec = asJson(controlPlaneSpecOf(context));
  let wanted: Bag;
  return {
    name: "store kubeadm's configuration",
    async observe() {
      const [stored, { record }, { isEncrypting }] = await Promise.all([
        storedConfiguration(api),
        readPods(remote),
        readCredentialRecord(remote),
      ]);
      const isAsAdopted = isDeepStrictEqual(record?.inherited?.adoptedWith, spec.configuration);
      wanted = withEncryptionFlag(
        isAsAdopted ? stored : fullConfiguration(spec, record?.inherited),
        isEncrypting,
        context.cluster,
      );
      // Only an upgrade may change the version there.
      if ((stored.kubernetesVersion ?? wanted.kubernetesVersion) !== wanted.kubernetesVersion) return [];
      const [before, after] = [stored, wanted].map((configuration) => normalized(pick(configuration, CHANGEABLE)));
      return changedPaths(before, after).map((path) => `the ConfigMap kubeadm-config differs in ${path}`);
    },
    async apply() {
      await remote.run(
        "store kubeadm's configuration",
        kubeadmWith([localConfiguration(machine.identity), wanted], "init", "phase", "upload-config", "kubeadm"),
      );
    },
  };
}
