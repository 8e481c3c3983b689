// One node's share of a `bridge` or `custom` network: a CNI file, and a script that sets its routes and follows its peers.
import { bridgesIn } from "../../config/cni-file";
import { vxlanMac } from "../../config/render/bridge";
import { bootScriptUnit, daemonUnit } from "../../config/render/units";
import { canonicalRange, type Peer } from "../../plan/peers";
import { together } from "../../runtime/concurrency";
import { managed } from "../../runtime/managed";
import { look } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { OUTDATED, type Step } from "../../runtime/step";
import { hasFile, writeChanged } from "../../scripts/files";
import { functionsOf, lines, PREAMBLE, type Script, sh, using } from "../../scripts/script";
import { enable, isRunning, systemctl, unitPath } from "../../scripts/systemd";
import { EVENTS_FUNCTION, FORMER_ROUTES_SCRIPT, PEERS_FOLLOWER } from "../../stored/former-files";
import { CNI_CONFIG_DIR, CONFIG_DIR, OUR_CNI_FILES, PEERS_FILE, RECORD_DIR } from "../../stored/paths";
import { type PeerRow, peersText } from "../../stored/peers";

const UNIT = "pulumi-kubeadm-network";
const FOLLOWER = "pulumi-kubeadm-routes";
const SCRIPT = `${CONFIG_DIR}/network.sh`;
/** Bridges that did not exist before our CNI file named them. Any other is the user's. */
const OUR_BRIDGES = `${RECORD_DIR}/network-bridges`;

export interface Routing {
  mode: "vxlan" | "direct" | "none";
  masquerade: boolean;
  mtu: number;
  podSubnets: string[];
  nodeName: string;
  own: Peer;
  /** Of every node, this one too. */
  rows: PeerRow[];
}

const eachLine = (file: string, action: Script): Script =>
  sh`[ ! -e ${file} ] || while IFS= read -r line; do ${action}; done <${file}`;
const addLine = (file: string, line: string): Script =>
  sh`[ -e ${file} ] && grep -qsxF -- ${line} ${file} || printf '%s\n' ${line} >>${file}`;

function scriptOf({ mode, masquerade, mtu, podSubnets, nodeName, own }: Routing): string {
  const [nodeIp] = own.addresses;
  const script = lines([
    PREAMBLE,
    sh`mode=${mode} masquerade=${masquerade ? "yes" : "no"} mtu=${mtu} subnets=${podSubnets.join(" ")}`,
    sh`node_name=${nodeName} own_ip=${nodeIp} own_mac=${vxlanMac(nodeIp)} own_ranges=${own.podCidrs.map(canonicalRange).join(" ")}`,
    functionsOf("pod-network"),
    sh`if [ "\${1-}" = follow ]; then follow_peers; else set_up_network; fi`,
  ]);
  return `${script.text}\n`;
}

function hasRoutes({ mode, own, rows }: Routing): Script {
  const ranges = rows.filter(({ nodeIp }) => mode !== "none" && nodeIp !== own.addresses[0]).map(({ range }) => range);
  return sh`[ "$({ ip -4 route show proto 107; ip -6 route show proto 107 2>/dev/null; } | cut -d ' ' -f 1 | sort)" = ${ranges.sort().join("\n")} ]`;
}

const hasRules = ({ podSubnets }: Routing): Script => using("pod-rules", sh`has_rules ${podSubnets.join(" ")}`);

export function configureRoutes(remote: Remote, routing: Routing): Step {
  const follower = {
    ExecStart: `/bin/sh ${SCRIPT} follow`,
    RuntimeDirectory: FOLLOWER,
    RuntimeDirectoryMode: "0700",
    RuntimeDirectoryPreserve: "restart",
  };
  const files = [
    { path: PEERS_FILE, content: peersText(routing.rows) },
    { path: SCRIPT, content: scriptOf(routing) },
    {
      path: unitPath(UNIT),
      content: bootScriptUnit("Routes between Kubernetes pods", SCRIPT, "pulumi-kubeadm-host.service"),
    },
    {
      path: unitPath(FOLLOWER),
      content: daemonUnit("Keeps routes between Kubernetes pods up to date", follower, {
        After: `network-online.target ${UNIT}.service`,
      }),
    },
  ];
  const isOff = `${FOLLOWER}.service is off`;
  const step = managed(remote, {
    name: "set up the pod network",
    files,
    checks: {
      [`${UNIT}.service is off`]: isRunning(UNIT),
      [isOff]: isRunning(FOLLOWER),
      "routes to other nodes' pods differ": hasRoutes(routing),
      "the pod network's firewall rules are missing, or come too late": hasRules(routing),
    },
    activate: lines([
      // A follower that still runs with the old settings would put back a route that has just been taken out.
      sh`[ ! -d /run/${FOLLOWER} ] || systemctl stop ${FOLLOWER} 2>/dev/null || true; [ ! -e ${FORMER_ROUTES_SCRIPT} ] || rm ${FORMER_ROUTES_SCRIPT}`,
      enable(UNIT, FOLLOWER),
      systemctl("restart", UNIT),
      systemctl("start", FOLLOWER),
    ]),
  });
  const isOfOurFiles = (difference: string): boolean => files.some(({ path }) => difference.startsWith(`${path} `));
  return {
    ...step,
    // A node that has an earlier release's script is judged by its routes and rules.
    async observe() {
      const lacks = (name: string): Promise<string> => look(remote, sh`grep -L ${name} ${SCRIPT}`);
      const [differences, hasNoFollower, polls] = await together(
        step.observe(),
        lacks(PEERS_FOLLOWER),
        lacks(EVENTS_FUNCTION),
      );
      const isOutdated = (difference: string): boolean =>
        hasNoFollower
          ? difference === isOff || isOfOurFiles(difference)
          : !!polls && difference.startsWith(`${SCRIPT} `);
      return differences.map((difference) => (isOutdated(difference) ? OUTDATED : difference));
    },
  };
}

/** The CNI file makes the node Ready, so this comes after the routes. */
export function placeCniFile(remote: Remote, fileName: string, content: string): Step {
  const file = { path: `${CNI_CONFIG_DIR}/${fileName}`, content };
  return managed(remote, {
    name: "give pods their network",
    files: [],
    checks: {
      [`${file.path} is missing or differs`]: sh`${hasFile(file)} && [ "$(cat ${OUR_CNI_FILES})" = ${fileName} ]`,
    },
    activate: lines([
      ...bridgesIn(content).map((name) => sh`[ -e /sys/class/net/${name} ] || ${addLine(OUR_BRIDGES, name)}`),
      addLine(OUR_CNI_FILES, fileName),
      writeChanged([file]),
      eachLine(OUR_CNI_FILES, sh`[ "$line" = ${fileName} ] || rm -f ${CNI_CONFIG_DIR}/"$line"`),
      writeChanged([{ path: OUR_CNI_FILES, content: `${fileName}\n` }]),
    ]),
  });
}

export const removeNodeNetwork = (): Script => using("uninstall", sh`remove_pod_network`);
