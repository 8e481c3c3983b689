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
import { hasFile, writeChanged, writeFile } from "../../scripts/files";
import { functionsOf, lines, PREAMBLE, type Script, sh, using } from "../../scripts/script";
import { enable, isRunning, systemctl, unitPath } from "../../scripts/systemd";
import { FORMER_ROUTES_SCRIPT, PEERS_FOLLOWER } from "../../stored/former-files";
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
  sh`grep -qsxF -- ${line} ${file} || printf '%s\n' ${line} >>${file}`;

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

export function configureNodeNetwork(remote: Remote, routing: Routing, fileName: string, content: string): Step {
  const file = { path: `${CNI_CONFIG_DIR}/${fileName}`, content };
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
      [`${file.path} is missing or differs`]: sh`${hasFile(file)} && [ "$(cat ${OUR_CNI_FILES})" = ${fileName} ]`,
      [`${UNIT}.service is off`]: isRunning(UNIT),
      [isOff]: isRunning(FOLLOWER),
      "routes to other nodes' pods differ": hasRoutes(routing),
      "the pod network's firewall rules are missing, or come too late": hasRules(routing),
    },
    // The CNI file makes the node Ready, so it comes after the routes.
    activate: lines([
      // A follower that still runs with the old settings would put back a route that has just been taken out.
      sh`systemctl stop ${FOLLOWER} 2>/dev/null || true; rm -f ${FORMER_ROUTES_SCRIPT}`,
      enable(UNIT),
      enable(FOLLOWER),
      systemctl("restart", UNIT),
      systemctl("start", FOLLOWER),
      ...bridgesIn(content).map((name) => sh`[ -e /sys/class/net/${name} ] || ${addLine(OUR_BRIDGES, name)}`),
      addLine(OUR_CNI_FILES, fileName),
      writeChanged([file]),
      eachLine(OUR_CNI_FILES, sh`[ "$line" = ${fileName} ] || rm -f ${CNI_CONFIG_DIR}/"$line"`),
      writeFile({ path: OUR_CNI_FILES, content: `${fileName}\n` }),
    ]),
  });
  const isOfOurFiles = (difference: string): boolean =>
    difference === isOff || files.some(({ path }) => difference.startsWith(`${path} `));
  return {
    ...step,
    // A node whose script has the peers written into it is judged by its routes and rules alone.
    async observe() {
      const [differences, isFormer] = await together(
        step.observe(),
        look(remote, sh`grep -L ${PEERS_FOLLOWER} ${SCRIPT}`),
      );
      return differences.map((difference) => (isFormer && isOfOurFiles(difference) ? OUTDATED : difference));
    },
  };
}

export const removeNodeNetwork = (): Script => using("uninstall", sh`remove_pod_network`);
