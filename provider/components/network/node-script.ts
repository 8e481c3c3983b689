// One node's share of a `bridge` or `custom` network: a CNI file, and a script that runs at each change and each boot.
import { bridgesIn } from "../../config/cni-file";
import { VXLAN_LINK } from "../../config/render/bridge";
import { bootScriptUnit, daemonUnit } from "../../config/render/units";
import { managed } from "../../runtime/managed";
import type { Remote } from "../../runtime/remote";
import type { Step } from "../../runtime/step";
import { hasFile, writeChanged, writeFile } from "../../scripts/files";
import { lines, PREAMBLE, type Script, sh, using } from "../../scripts/script";
import { enable, isRunning, removeUnit, systemctl, unitPath } from "../../scripts/systemd";
import { CNI_CONFIG_DIR, CONFIG_DIR, RECORD_DIR } from "../../stored/paths";
import { deleteLink, keepDirectRoutes, type Routing, routingChecks, setRouting } from "./routes";

const UNIT = "pulumi-kubeadm-network";
const SCRIPT = `${CONFIG_DIR}/network.sh`;
const KEEPER = "pulumi-kubeadm-routes";
const KEEPER_SCRIPT = `${CONFIG_DIR}/routes.sh`;
/** The names of the CNI files that we have written, one to a line. */
export const OUR_FILES = `${RECORD_DIR}/network-files`;
/** Bridges that did not exist before our CNI file named them. Any other is the user's. */
const OUR_BRIDGES = `${RECORD_DIR}/network-bridges`;
const OUR_RANGES = `${RECORD_DIR}/network-ranges`;

const removeKeeper = sh`${removeUnit(KEEPER)}; rm -f ${KEEPER_SCRIPT}`;
const eachLine = (file: string, action: Script): Script =>
  sh`[ ! -e ${file} ] || while IFS= read -r line; do ${action}; done <${file}`;
const addLine = (file: string, line: string): Script =>
  sh`grep -qsxF -- ${line} ${file} || printf '%s\n' ${line} >>${file}`;
const deleteOurBridges = eachLine(OUR_BRIDGES, sh`[ ! -e /sys/class/net/"$line" ] || ip link del dev "$line"`);

/** A Node that registered again has new ranges, and links with addresses from the old ones cannot serve it. */
function dropLinksOfOtherRanges({ own }: Routing): Script {
  const ranges = own.podCidrs.join(",");
  return sh`if [ "$(cat ${OUR_RANGES} 2>/dev/null)" != ${ranges} ]; then
  ${deleteOurBridges}; ${deleteLink(VXLAN_LINK)}; echo ${ranges} >${OUR_RANGES}
fi`;
}

export function configureNodeNetwork(remote: Remote, routing: Routing, fileName: string, content: string): Step {
  const script = lines([PREAMBLE, dropLinksOfOtherRanges(routing), setRouting(routing)]);
  const file = { path: `${CNI_CONFIG_DIR}/${fileName}`, content };
  const keeper = keepDirectRoutes(routing);
  const keeperUnit = daemonUnit("Puts back routes between Kubernetes pods", { ExecStart: `/bin/sh ${KEEPER_SCRIPT}` });
  const keeperFiles = keeper
    ? [
        { path: KEEPER_SCRIPT, content: `${lines([PREAMBLE, keeper]).text}\n` },
        { path: unitPath(KEEPER), content: keeperUnit },
      ]
    : [];
  return managed(remote, {
    name: "set up the pod network",
    files: [
      ...keeperFiles,
      { path: SCRIPT, content: `${script.text}\n` },
      {
        path: unitPath(UNIT),
        content: bootScriptUnit("Routes between Kubernetes pods", SCRIPT, "pulumi-kubeadm-host.service"),
      },
    ],
    checks: {
      [`${file.path} is missing or differs`]: sh`${hasFile(file)} && [ "$(cat ${OUR_FILES})" = ${fileName} ]`,
      [`${UNIT}.service is off`]: isRunning(UNIT),
      ...(keeper && { [`${KEEPER}.service is off`]: isRunning(KEEPER) }),
      ...routingChecks(routing),
    },
    // The CNI file makes the node Ready, so it comes after the routes.
    activate: lines([
      // The unit that restores routes is updated first, or it would put back a route that has just been taken out.
      keeper ? lines([enable(KEEPER), systemctl("restart", KEEPER)]) : removeKeeper,
      enable(UNIT),
      systemctl("restart", UNIT),
      ...bridgesIn(content).map((name) => sh`[ -e /sys/class/net/${name} ] || ${addLine(OUR_BRIDGES, name)}`),
      addLine(OUR_FILES, fileName),
      writeChanged([file]),
      eachLine(OUR_FILES, sh`[ "$line" = ${fileName} ] || rm -f ${CNI_CONFIG_DIR}/"$line"`),
      writeFile({ path: OUR_FILES, content: `${fileName}\n` }),
    ]),
  });
}

export const removeNodeNetwork = using("uninstall", sh`remove_pod_network`);
