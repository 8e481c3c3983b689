// Installs system packages with apt or dnf.
import { runJob } from "../runtime/jobs";
import { holds, look, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { sh } from "../scripts/script";
import { presentPrograms } from "./facts";
import { useProxy } from "./proxy";

const DNF_NAMES: Record<string, string> = { conntrack: "conntrack-tools" };
/** These run under systemd units of our own, so the packages' units are disabled. */
const DAEMONS = ["haproxy", "keepalived"];

export function installPackages(remote: Remote, programs: string[]): Step {
  let missing: string[] = [];
  return {
    name: "install system packages",
    async observe() {
      const present = nonEmptyLines(await look(remote, presentPrograms(programs)));
      missing = programs.filter((name) => !present.includes(name));
      return missing.map((name) => `${name} is missing`);
    },
    apply: () =>
      runJob(remote, {
        name: "packages",
        purpose: `install ${missing.join(", ")}`,
        script: sh`
          ${useProxy}
          if command -v apt-get >/dev/null; then
            export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
            # apt can wait for only one of its three locks by itself.
            get() {
              until apt-get -qy -o Acquire::Retries=3 -o Dpkg::Options::=--force-confold "$@" >"$PRIVATE/apt" 2>&1; do
                grep 'Could not get lock' "$PRIVATE/apt" || { cat "$PRIVATE/apt"; return 1; }
                sleep 2
              done
              cat "$PRIVATE/apt"
            }
            # One broken repository must not stop an install that the others can serve.
            get update || true
            get install --no-install-recommends ca-certificates ${missing}
          else
            dnf -y install ${missing.map((name) => DNF_NAMES[name] ?? name)}
          fi
          for unit in ${missing.filter((name) => DAEMONS.includes(name))}; do systemctl -q disable --now "$unit"; done`,
      }),
  };
}

/** From RHEL 10, cloud images lack the modules for bridges and iptables. They must be those of the running kernel. */
export function installKernelModules(remote: Remote): Step {
  const isServed = sh`[ -d /proc/sys/net/bridge ] || modinfo br_netfilter || ! command -v dnf`;
  return {
    name: "install kernel modules",
    observe: async () => ((await holds(remote, isServed)) ? [] : ["the module br_netfilter is missing"]),
    apply: () =>
      runJob(remote, {
        name: "packages",
        purpose: "install kernel modules",
        script: sh`${useProxy}; dnf -y install "kernel-modules-extra-$(uname -r)"`,
      }),
  };
}
