// The timer of `certificates.autoRenew`, which runs scripts/renewal.sh.
import type { MemberContext } from "../clients/node-context";
import { clusterConfiguration, localConfiguration } from "../config/render/kubeadm";
import { unitFile } from "../config/render/units";
import { toYaml } from "../config/render/yaml";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { apiServerUrl } from "../config/values/addresses";
import { installPackages } from "../os/packages";
import { renewalLeadMs, urgentLeadMs } from "../plan/certificates";
import { keeping } from "../runtime/kept-settings";
import { managed } from "../runtime/managed";
import { existingPaths } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { type Step, type Steps } from "../runtime/step";
import { functionsOf, lines, PREAMBLE, sh, using } from "../scripts/script";
import { enable, isRunning, reloadIfNeeded, systemctl, unitPath } from "../scripts/systemd";
import { CONFIG_DIR, UNIT_DIR } from "../stored/paths";
import { renewedCertificates } from "./certificate-renewal";

const UNIT = "pulumi-kubeadm-renew";
const TIMER = `${UNIT}.timer`;
const TIMER_FILE = `${UNIT_DIR}/${TIMER}`;
const [SCRIPT, CONFIGURATION] = [`${CONFIG_DIR}/renew.sh`, `${CONFIG_DIR}/renew.yaml`];
const name = "schedule renewals";

const inSeconds = (ms: number): number => Math.ceil(ms / 1000);

export const hasRenewalTimer = async (remote: Remote): Promise<boolean> =>
  (await existingPaths(remote, [TIMER_FILE])).length > 0;

export function scheduleRenewals(context: MemberContext<ClusterForControlPlane>): Steps {
  const { remote, cluster } = context;
  const { autoRenew } = cluster.certificates;
  const removal = managed(remote, {
    name,
    files: [],
    checks: { "renewals are scheduled": sh`[ ! -e ${TIMER_FILE} ]` },
    activate: using("uninstall", sh`remove_renewal_timer`),
  });
  return [
    autoRenew && installPackages(remote, ["openssl"]),
    keeping(remote, { autoRenew }, (kept) => ((autoRenew ?? kept.autoRenew) ? setTimer(context) : removal)),
  ];
}

function setTimer({ remote, machine, cluster }: MemberContext<ClusterForControlPlane>): Step {
  const { certificates } = cluster;
  const { nodeName, nodeIp } = machine.identity;
  const leads = [renewalLeadMs(certificates), urgentLeadMs(certificates)].map(inSeconds);
  const script = lines([
    PREAMBLE,
    functionsOf("renewal"),
    sh`own_certificates=${renewedCertificates(cluster).join(" ")} node_name=${nodeName} node_ip=${nodeIp}`,
    sh`renew_if_due ${leads} ${CONFIGURATION} ${apiServerUrl(machine.identity)}`,
  ]);
  // Each control plane gets many tries while the others take their turns.
  const interval = Math.min(3600, inSeconds(renewalLeadMs(certificates) / 30));
  const Unit = { Description: "Renewal of the control plane's certificates" };
  const Service = { Type: "oneshot", ExecStart: `/bin/sh ${SCRIPT}`, RuntimeDirectory: UNIT, TimeoutStartSec: "30min" };
  const Timer = { OnActiveSec: String(Math.min(60, interval)), OnUnitInactiveSec: String(interval), AccuracySec: "1" };
  return managed(remote, {
    name,
    files: [
      { path: SCRIPT, content: `${script.text}\n`, mode: "600" },
      {
        path: CONFIGURATION,
        content: toYaml(localConfiguration(machine.identity), clusterConfiguration(cluster)),
        mode: "600",
      },
      { path: unitPath(UNIT), content: unitFile({ Unit, Service }) },
      { path: TIMER_FILE, content: unitFile({ Unit, Timer, Install: { WantedBy: "timers.target" } }) },
    ],
    checks: { "the renewal timer is off": isRunning(TIMER) },
    activate: lines([enable(TIMER), reloadIfNeeded(UNIT), systemctl("restart", TIMER)]),
  });
}
