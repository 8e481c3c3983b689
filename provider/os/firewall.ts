// Opens ufw or firewalld for a node with `firewall: "open"`, and otherwise says what to run.
import type { HostSettings } from "../config/host";
import { isBag } from "../config/values/objects";
import {
  commandLine,
  type Firewall,
  firewallAdvice,
  firewallsIn,
  type Opening,
  openingsOf,
  type Rule,
  rulesFor,
} from "../plan/firewall";
import type { NodeHost } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { holds, look } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { lines, type Script, sh, using } from "../scripts/script";
import { FIREWALL_FILE } from "../stored/paths";

const firewallsOf = async (remote: Remote, nodeIp: string): Promise<Firewall[]> =>
  firewallsIn(await look(remote, using("firewall", sh`active_firewalls ${nodeIp}`)));

/** ufw has no query, and lists the commands that added its rules. */
const hasRule = ({ query, add }: Rule): Script =>
  query ? sh`${query}` : sh`ufw show added | sed 's/ comment .*//' | grep -qxF ${add.join(" ")}`;

/** Of iptables' and nftables' rules, none can be looked for, so all count as missing. */
async function missingRules(remote: Remote, firewall: Firewall, openings: Opening[]): Promise<Rule[]> {
  const rules = rulesFor(firewall, openings);
  const found = await Promise.all(rules.map(async (rule) => !!rule.remove && holds(remote, hasRule(rule))));
  return rules.filter((_, index) => !found[index]);
}

/** The rules that each firewall of the machine lacks to let `openings` through. */
export const firewallGaps = async (
  { remote, machine }: NodeHost,
  openings: Opening[],
): Promise<{ advice: string[]; isCertain: boolean }[]> =>
  onEach(await firewallsOf(remote, machine.identity.nodeIp), async (firewall) => {
    const rules = await missingRules(remote, firewall, openings);
    return { advice: firewallAdvice(remote.label, firewall, rules), isCertain: rules.some(({ remove }) => remove) };
  });

/** Empty if the machine has no firewall that we know, or if that lets `openings` through. */
export const adviceOnFirewall = async (host: NodeHost, openings: Opening[]): Promise<string[]> =>
  (await firewallGaps(host, openings)).flatMap(({ advice }) => advice);

/** ufw would put our rule in place of one that denies or limits the same traffic. */
const refuseToReplace = ({ add }: Rule): Script[] =>
  (add[0] === "ufw" ? ["deny", "reject", "limit"] : []).map((action) => {
    const theirs = add.map((word) => (word === "allow" ? action : word));
    return sh`! { ${hasRule({ add: theirs })}; } || { echo ${`It has the rule "${theirs.join(" ")}". Delete that first.`} >&2; exit 1; }`;
  });

/** The way back is noted first, so that an interruption leaves no rule behind. A rule that was there is not ours. */
function addRule({ add, remove = [] }: Rule): Script {
  const wayBack = commandLine(remove);
  return sh`grep -qsxF ${wayBack} ${FIREWALL_FILE} || printf '%s\n' ${wayBack} >>${FIREWALL_FILE}
    ${add} >/dev/null`;
}

export function openFirewall(remote: Remote, host: HostSettings, nodeIp: string): Step {
  const { openPorts } = host;
  let missing: Rule[] = [];
  return {
    name: "open its firewall",
    async observe() {
      if (!isBag(openPorts)) return [];
      const [firewall] = (await firewallsOf(remote, nodeIp)).filter(
        ({ kind }) => kind === "ufw" || kind === "firewalld",
      );
      missing = firewall ? await missingRules(remote, firewall, openingsOf(host, openPorts.kubelet)) : [];
      return missing.map(({ add }) => `its firewall lacks \`${commandLine(add)}\``);
    },
    apply: async () =>
      void (await remote.run(
        "open its firewall",
        lines([...missing.flatMap(refuseToReplace), ...missing.map(addRule)]),
      )),
  };
}
