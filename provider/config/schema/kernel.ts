// A node's `sysctls`, `kernelModules` and `packages`.
import { matchesSysctl } from "../values/sysctls";
import { isUnknown } from "../values/unknown";
import { dict, list } from "./builders";
import { checked, scalar } from "./values";

/** Values that the pod network needs, or that the kubelet sets at each start. */
const FIXED: Record<string, string> = {
  "net.ipv4.ip_forward": "1",
  "net.ipv4.conf.all.forwarding": "1",
  "net.bridge.bridge-nf-call-iptables": "1",
  "vm.overcommit_memory": "1",
  "vm.panic_on_oom": "0",
  "kernel.panic": "10",
  "kernel.panic_on_oops": "1",
  "kernel.keys.root_maxkeys": "1000000",
  "kernel.keys.root_maxbytes": "25000000",
};

const sysctlName = checked(
  (name) => /^[a-z][\w-]*([./]([\w@:+*?-]|\[!?(\w|0-9|a-z)+\])+)+$/.test(name),
  'is not the name of a sysctl. Write one such as "vm.max_map_count".',
);
/** The kernel prints a list with tabs, however it was written. */
const sysctlValue = scalar
  .transform((given) => given.trim().replace(/[ \t]+/g, " "))
  .refine((value) => /^.+$/.test(value), "must be one line, and not empty.");

export const sysctls = dict(sysctlName, sysctlValue).check((context) => {
  for (const [name, value] of Object.entries(context.value)) {
    const [, fixed] = Object.entries(FIXED).find(([own, needed]) => needed !== value && matchesSysctl(name, own)) ?? [];
    if (!fixed || !value || isUnknown(value)) continue;
    const message = `must stay ${fixed}, since Kubernetes needs or sets that. Remove it.`;
    context.issues.push({ code: "custom", path: [name], message, input: value });
  }
});

export const kernelModules = list(
  checked(
    (name) => /^\w[\w-]*$/.test(name),
    'is not the name of a module. Write one such as "iscsi_tcp", with no options.',
  ),
);

export const packages = list(
  checked(
    // apt reads a dash at the end as a request to remove the package.
    (name) => /^[A-Za-z0-9]([\w.+-]*[\w+])?$/.test(name),
    'is not the name of a package. Write one such as "open-iscsi", with no version.',
  ),
);
