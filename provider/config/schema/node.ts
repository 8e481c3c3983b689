import { z } from "zod";
import { isDnsName } from "../values/addresses";
import { POD_COMPONENTS } from "../values/components";
import { dict, distinctBy, list, mergedObject, object, oneOf } from "./builders";
import { absolutePath } from "./component";
import { componentConfiguration } from "./component-configuration";
import { flags } from "./flags";
import { healthCheck } from "./health";
import { toml } from "./install";
import { kernelModules, packages, sysctls } from "./kernel";
import { sshSchema } from "./ssh";
import {
  budget,
  checked,
  dnsName,
  dnsNameWith,
  duration,
  environmentName,
  flag,
  host,
  ipAddress,
  nodeAddresses,
  scalar,
  script,
  subnets,
  text,
  version,
  word,
} from "./values";

const NAME = /^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/;
const NAME_RULE = "at most 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end";

function isQualifiedName(key: string): boolean {
  const slash = key.indexOf("/");
  return NAME.test(key.slice(slash + 1)) && (slash < 0 || isDnsName(key.slice(0, slash)));
}
const key = checked(isQualifiedName, `is not a valid key. Use ${NAME_RULE}, after an optional "example.com/".`);
const labelValue = scalar.pipe(
  checked((value) => value === "" || NAME.test(value), `is not a valid value. Use ${NAME_RULE}.`),
);

const taint = object({ value: labelValue }, { key, effect: oneOf(["NoSchedule", "PreferNoSchedule", "NoExecute"]) });
export type Taint = z.output<typeof taint>;

const [KEY, VALUE] = [String.raw`\s*([a-z\d.-]+/)?[\w.-]+\s*`, String.raw`\s*([\w.-]+\s*)?`];
const REQUIREMENT = String.raw`(\s*!${KEY}|${KEY}((==?|!=|<|>)${VALUE}|(?<=\s)(in|notin)\s*\(${VALUE}(,${VALUE})*\)\s*)?)`;
const SELECTOR = new RegExp(`^${REQUIREMENT}(,${REQUIREMENT})*$`);
const selectors = list(
  checked((given) => SELECTOR.test(given), 'is not a label selector. Write one such as "app=db,tier in (a,b)".'),
);

const drain = object({
  skip: selectors,
  last: selectors,
  letFinish: selectors,
  enabled: flag,
  timeout: duration,
  gracePeriod: duration,
  onTimeout: oneOf(["fail", "force"]),
  deleteEmptyDirData: flag,
  force: flag,
  volumeDetachTimeout: duration,
  excludeFromLoadBalancers: flag,
  loadBalancerDelay: duration,
});

const hook = mergedObject(
  {
    on: oneOf(["node", "controlPlane"]),
    env: dict(environmentName, scalar),
    timeout: duration,
    onFailure: oneOf(["fail", "warn"]),
  },
  { run: script },
);
const namedHooks = dict(word, hook);
const hooks = object({
  beforeJoin: namedHooks,
  afterJoin: namedHooks,
  beforeDrain: namedHooks,
  afterDrain: namedHooks,
  beforeUncordon: namedHooks,
  beforeReset: namedHooks,
});
export type Hooks = z.output<typeof hooks>;

const MOST_BYTES = 2 ** 20;
const hostFile = mergedObject(
  {
    mode: z
      .string({ error: 'must be octal digits in quotes, such as "0600": a number could be octal or decimal.' })
      .pipe(checked((mode) => /^(0o?)?[0-7]{3,4}$/.test(mode), 'is not a mode. Write octal digits, such as "0600".'))
      .transform((mode) => parseInt(mode.replace("o", ""), 8).toString(8)),
    mountInto: list(oneOf(POD_COMPONENTS)),
    restart: list(oneOf(["kubelet", "containerd"])),
  },
  {
    content: text.refine(
      (content) => Buffer.byteLength(content) <= MOST_BYTES,
      "is over 1 MiB. Fetch large files with a hook.",
    ),
  },
);
export type UserFile = z.output<typeof hostFile>;

/** Files that kubeadm or this provider writes. An entry in `files` and the file's owner would overwrite each other. */
const RESERVED =
  /^\/(etc\/(kubernetes\/(\w[\w-]*\.conf|manifests\/(etcd|kube-apiserver|kube-controller-manager|kube-scheduler)\.yaml|pki\/(etcd\/)?ca\.(crt|key))|containerd\/config\.toml|pulumi-kubeadm\/.*)|var\/lib\/(kubelet\/(config\.yaml|kubeadm-flags\.env)|pulumi-kubeadm\/.*))$/;
const filePath = absolutePath.refine((path) => !RESERVED.test(path), {
  error: ({ input }) => `cannot hold ${String(input)}, which the cluster manages. Use its arguments instead.`,
});

const reboot = z.union([flag, z.literal("ifNeeded")], { error: 'must be true, false or "ifNeeded".' });

const settings = {
  files: dict(filePath, hostFile),
  ssh: sshSchema,
  labels: dict(key, labelValue),
  zone: labelValue.pipe(word),
  annotations: dict(key, scalar),
  taints: list(taint).refine(
    distinctBy(({ key, effect }: Taint) => `${key}:${effect}`),
    "has two taints with the same key and effect. Keep one.",
  ),
  kubelet: componentConfiguration,
  kubeletExtraArgs: flags,
  hostAliases: dict(dnsNameWith(/_/g), ipAddress),
  sysctls,
  kernelModules,
  packages,
  containerdConfig: toml,
  firewall: oneOf(["check", "open"]),
  drain,
  hooks,
  healthCheck,
  maintenance: mergedObject({ run: script, reboot }, { id: scalar.pipe(word) }),
  paused: flag,
};
const poolSettings = {
  ...settings,
  version,
  maxUnavailable: budget(1),
  rollout: object({ waitForWorkloads: flag, pause: duration }),
  machineSpec: z.record(z.string(), z.unknown()),
};

export const nodeSettingsSchema = object(settings);
export const poolSettingsSchema = object(poolSettings);
export type PoolSettingsArgs = z.output<typeof poolSettingsSchema>;
export const poolSchema = object({ ...poolSettings, poolClass: word });
export type PoolArgs = z.output<typeof poolSchema>;

const nodeArguments = {
  ...settings,
  nodeName: dnsName,
  nodeIp: nodeAddresses,
  podCidrs: subnets({ 4: [8, 30], 6: [32, 126] }),
  instanceId: scalar,
};
export const nodeSchemas = {
  controlPlane: object(nodeArguments, { host }),
  worker: object({ ...nodeArguments, version }, { host }),
};
export type NodeArgs = z.output<typeof nodeSchemas.worker>;
