import { stringify } from "yaml";
import { type Flags, setFlags } from "./values/flags";
import { type Bag, pick } from "./values/objects";

const SETTINGS = [
  ...["cpuManagerPolicy", "cpuManagerPolicyOptions", "reservedSystemCPUs"],
  ...["memoryManagerPolicy", "reservedMemory", "kubeReserved", "systemReserved"],
];
const FLAG = /^--((cpu|memory)-manager-policy|reserved-(cpus|memory)|(kube|system)-reserved=)/;

/**
 * The settings that the kubelet's CPU and memory checkpoints follow from. It does not start on a checkpoint made with
 * others. Empty while it pins nothing.
 */
export function pinningOf(kubelet: Bag, extraArgs: Flags = []): string {
  const flags = setFlags(extraArgs).filter((flag) => FLAG.test(flag));
  const isStatic = [kubelet.cpuManagerPolicy, kubelet.memoryManagerPolicy, ...flags].some((value) =>
    /(^|policy=)static$/i.test(String(value)),
  );
  return isStatic ? stringify({ ...pick(kubelet, SETTINGS), flags }, { sortMapEntries: true }) : "";
}
