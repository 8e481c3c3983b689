// Opens ufw or firewalld for a node with `firewall: "open"`, and otherwise says what to run.
import type { HostSettings } from "../config/host";
import { entryOf, isBag } from "../config/values/objects";
import {
  commandLine,
  type Firewall,
  firewallAdvice,
  firewallsIn,
  formerlyOpenToAll,
  hostOpenings,
  type NodePorts,
  type Opening,
  type Rule,
  rulesFor,
  type Traffic,
} from "../plan/firewall";
import type { NodeHost } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { holds, look, nonEmptyLines, readIfExists } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { lines, type Script, sh, using } from "../scripts/script";
import { FIREWALL_FILE, NODE_RULES_FILE } from "../stored/paths";

const firewallsOf = async (remote: Remote, nodeIp: string): Promise<Firewall[]> =>
  firewallsIn(await look(remote, using("firewall", sh`active_firewalls ${nodeIp}`)));

/** The firewall that `"open"` changes. */
const openableFirewall = async (remote: Remote, nodeIp: string): Promise<Firewall | undefined> =>
  (await firewallsOf(remote, nodeIp)).find(({ kind }) => kind === "ufw" || kind === "firewalld");

/** Of iptables' and nftables' rules, none can be looked for, so all count as missing. */
async function missingRules(remote: Remote, rules: Rule[]): Promise<Rule[]> {
  const listings = new Map<string, Promise<string[]>>();
  const linesOf = async (command: string[]): Promise<string[]> =>
    nonEmptyLines(await look(remote, sh`${command} | sed 's/ comment .*//'`));
  const isThere = async ({ query, listing }: Rule): Promise<boolean> =>
    listing
      ? (await entryOf(listings, listing.command.join(), () => linesOf(listing.command))).includes(listing.line)
      : !!query && holds(remote, sh`${query}`);
  const found = await Promise.all(rules.map(isThere));
  return rules.filter((_, index) => !found[index]);
}

/** The rules that each firewall of the machine lacks to let `openings` through. */
export const firewallGaps = async (
  { remote, machine }: NodeHost,
  openings: Opening[],
): Promise<{ advice: string[]; isCertain: boolean }[]> =>
  onEach(await firewallsOf(remote, machine.identity.nodeIp), async (firewall) => {
    const rules = await missingRules(remote, rulesFor(firewall, openings));
    return { advice: firewallAdvice(remote.label, firewall, rules), isCertain: rules.some(({ remove }) => remove) };
  });

/** Empty if the machine has no firewall that we know, or if that lets `openings` through. */
export const adviceOnFirewall = async (host: NodeHost, openings: Opening[]): Promise<string[]> =>
  (await firewallGaps(host, openings)).flatMap(({ advice }) => advice);

/** ufw would put our rule in place of one that denies or limits the same traffic. */
function refuseToReplace(rules: Rule[]): Script | false {
  const theirs = rules
    .filter(({ add }) => add[0] === "ufw")
    .flatMap(({ add }) => ["deny", "reject", "limit"].map((action) => add.join(" ").replace("allow", action)));
  return (
    theirs.length > 0 &&
    sh`if rule=$(ufw show added | sed 's/ comment .*//' | grep -m 1 -xF ${theirs.join("\n")}); then
      echo "It has the rule \"$rule\". Delete that first." >&2; exit 1
    fi`
  );
}

/** Each rule starts a slow program, and one command must end within its time limit. */
const RULES_PER_COMMAND = 40;

async function runForEach<T>(remote: Remote, items: T[], scriptOf: (some: T[]) => Script): Promise<void> {
  for (let start = 0; start < items.length; start += RULES_PER_COMMAND)
    await remote.run("change its firewall", scriptOf(items.slice(start, start + RULES_PER_COMMAND)));
}

const wayBackOf = ({ remove = [] }: Rule): string => commandLine(remove);

/** The way back is noted in `file` first, so that an interruption leaves no rule behind. A rule that was there is not ours. */
const addRules = (remote: Remote, file: string, rules: Rule[]): Promise<void> =>
  runForEach(remote, rules, (some) =>
    lines([
      refuseToReplace(some),
      ...some.map(
        (rule) => sh`grep -qsxF ${wayBackOf(rule)} ${file} || printf '%s\n' ${wayBackOf(rule)} >>${file}
          ${rule.add} >/dev/null`,
      ),
    ]),
  );

/** Runs these lines of `file`, and takes them out of it. A rule may be gone already. */
const removeRules = (remote: Remote, file: string, waysBack: string[]): Promise<void> =>
  runForEach(
    remote,
    waysBack,
    (some) => sh`printf '%s\n' ${some} | sh >/dev/null 2>&1 || true
      grep -vxF ${some.join("\n")} ${file} >${file}.draft || true; mv -f ${file}.draft ${file}`,
  );

const lacks = ({ add }: Rule): string => `its firewall lacks \`${commandLine(add)}\``;

export function openFirewall(remote: Remote, host: HostSettings, nodeIp: string): Step {
  let missing: Rule[] = [];
  return {
    name: "open its firewall",
    async observe() {
      const firewall = isBag(host.openPorts) && (await openableFirewall(remote, nodeIp));
      missing = firewall ? await missingRules(remote, rulesFor(firewall, hostOpenings(host))) : [];
      return missing.map(lacks);
    },
    apply: () => addRules(remote, FIREWALL_FILE, missing),
  };
}

/** With `isComplete`, the openings are all that the node needs. Our other rules for nodes then go, once these are in. */
export function letNodesIn(
  { remote, machine }: NodeHost,
  ports: NodePorts,
  openings: Traffic[],
  isComplete: boolean,
): Step {
  let [missing, stale, wide]: [Rule[], string[], string[]] = [[], [], []];
  const noted = async (file: string): Promise<string[]> =>
    isComplete ? nonEmptyLines((await readIfExists(remote, file)) ?? "") : [];
  return {
    name: "open its firewall to the other nodes",
    async observe() {
      const [firewall, ofNodes, ofHost] = await together(
        openableFirewall(remote, machine.identity.nodeIp),
        noted(NODE_RULES_FILE),
        noted(FIREWALL_FILE),
      );
      if (!firewall) return [];
      const rules = [...new Map(rulesFor(firewall, openings).map((rule) => [wayBackOf(rule), rule])).values()];
      const [wanted, toEveryone] = [rules, rulesFor(firewall, formerlyOpenToAll(ports.kubelet))].map(
        (some) => new Set(some.map(wayBackOf)),
      );
      missing = await missingRules(remote, rules);
      stale = ofNodes.filter((line) => !wanted!.has(line));
      wide = ofHost.filter((line) => toEveryone!.has(line));
      return [
        ...missing.slice(0, 3).map(lacks),
        ...(stale.length > 0 ? ["its firewall is open to a machine that no longer needs it"] : []),
        ...(wide.length > 0 ? ["its firewall opens the nodes' ports to every address"] : []),
      ];
    },
    async apply() {
      await addRules(remote, NODE_RULES_FILE, missing);
      await removeRules(remote, NODE_RULES_FILE, stale);
      await removeRules(remote, FIREWALL_FILE, wide);
    },
  };
}
