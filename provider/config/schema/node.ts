import { z } from "zod";
import { isDnsName } from "../addresses";
import { dict, list, object, oneOf } from "./builders";
import { flags } from "./flags";
import { sshSchema } from "./ssh";
import {
  checked,
  componentConfiguration,
  dnsName,
  duration,
  environmentName,
  flag,
  host,
  ipAddress,
  ipv4Address,
  scalar,
  text,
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

const drain = object({
  enabled: flag,
  timeout: duration,
  gracePeriod: duration,
  onTimeout: oneOf(["fail", "force"]),
  deleteEmptyDirData: flag,
  volumeDetachTimeout: duration,
  excludeFromLoadBalancers: flag,
  loadBalancerDelay: duration,
});
export type Drain = z.output<typeof drain>;

const hook = object(
  {
    on: oneOf(["node", "controlPlane"]),
    env: dict(environmentName, scalar),
    timeout: duration,
    onFailure: oneOf(["fail", "warn"]),
  },
  // A script saved on Windows would otherwise end each command's last word in a carriage return.
  { run: text.transform((script) => script.replaceAll("\r\n", "\n")) },
);
export type Hook = z.output<typeof hook>;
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

const settings = {
  ssh: sshSchema,
  labels: dict(key, labelValue),
  annotations: dict(key, scalar),
  taints: list(taint).refine(
    (taints) =>
      taints.every(
        (a, index) => !a.key || !taints.slice(index + 1).some((b) => a.key === b.key && a.effect === b.effect),
      ),
    "has two taints with the same key and effect. Keep one.",
  ),
  kubelet: componentConfiguration,
  kubeletExtraArgs: flags,
  hostAliases: dict(dnsName, ipAddress),
  drain,
  hooks,
};

export const nodeSchema = object({ ...settings, nodeName: dnsName, nodeIp: ipv4Address, instanceId: scalar }, { host });
export type NodeArgs = z.output<typeof nodeSchema>;
