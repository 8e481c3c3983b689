import { stringify } from "yaml";
import { type Flags, setFlags } from "./values/flags";
import { type Bag, pick } from "./values/objects";

const SETTINGS = [
  ...["cpuManagerPolicy", "cpuManagerPolicyOptions", "reservedSystemCPUs"],
  ...["memoryManagerPolicy", "reservedMemory", "kubeReserved", "systemReserved"],
];
const FLAG = /^--((cpu|memory)-manager-policy|reserved-(cpus|memory)|(kube|system)-reserved=)/;

/**
 * The settings that the kubelet's CPU and memory manager checkpoints depend on. The kubelet does not start if a
 * checkpoint was made with other settings. Empty unless one of the two policies is static.
 */
export function pinningOf(kubelet: Bag, extraArgs: Flags = []): string {
  const flags = setFlags(extraArgs).filter((flag) => FLAG.test(flag));
  const isStatic = [kubelet.cpuManagerPolicy, kubelet.memoryManagerPolicy, ...flags].some((value) =>
    /(^|policy=)static$/i.test(String(value)),
  );
  return isStatic ? stringify({ ...pick(kubelet, SETTINGS), flags }, { sortMapEntries: true }) : "";
}
