// A running kubelet's settings, flags and version.
import { isDeepStrictEqual } from "node:util";
import { kubeadmWith } from "../clients/kubeadm";
import type { NodeContext } from "../clients/node-context";
import { isManaged } from "../config/flag-rules";
import { pinningOf } from "../config/pinning";
import { upgradeConfiguration } from "../config/render/kubeadm";
import { flagsIn } from "../config/render/static-pod";
import { readConfig } from "../config/render/yaml";
import { joinHostPort } from "../config/values/addresses";
import { seconds } from "../config/values/duration";
import { type Flags, valueOf, withoutNamesOf } from "../config/values/flags";
import { meaningOf } from "../config/values/meaning";
import { releaseOf, versionIn } from "../config/values/versions";
import { changedPaths } from "../plan/changes";
import { hasAnyVersionOf } from "../runtime/managed";
import { explained, restartKubelet } from "../runtime/probes";
import { gather, nonEmptyLines } from "../runtime/reads";
import type { Need } from "../runtime/transaction";
import { writeChanged } from "../scripts/files";
import { lines, type Script, sh, using } from "../scripts/script";
import { FLAGS_FILE, KUBELET_CONFIG, KUBELET_CONFIG_COPY, PATCHES_DIR, PINNING_FILE } from "../stored/paths";
import { binaryLinks, kubeletFiles, switchLinks } from "./kubelet";
import { RESOLVED_RESOLV_CONF } from "./shared-kubelet-config";

export const keepKubeletConfig = sh`chmod 600 ${KUBELET_CONFIG}; install -m 600 ${KUBELET_CONFIG} ${KUBELET_CONFIG_COPY}`;
const dropCheckpoints = using(
  "folders",
  sh`systemctl stop kubelet; root=$(kubelet_root); rm -f "$root/cpu_manager_state" "$root/memory_manager_state"`,
);

function healthUrl(
  { healthzPort = 10248, healthzBindAddress = "127.0.0.1" }: Record<string, unknown>,
  flags: Flags,
): string | undefined {
  const isElsewhere = healthzPort === 0 || flags.some((flag) => flag.startsWith("--healthz-"));
  const address = String(healthzBindAddress);
  const host = ["", "0.0.0.0", "::"].includes(address) ? "127.0.0.1" : address;
  return isElsewhere ? undefined : `http://${joinHostPort({ host, port: Number(healthzPort) })}/healthz`;
}

/**
 * Rewrites the kubelet's configuration from the cluster's ConfigMap and our patch. On a control plane, the rest of
 * `upgrade node` ran with the static pods' upgrade.
 */
const regenerate = ({ role, cluster }: NodeContext, isUpgrade: boolean): Script =>
  isUpgrade && role === "worker"
    ? kubeadmWith([upgradeConfiguration("node", cluster.version, [])], "upgrade", "node")
    : sh`kubeadm upgrade node phase kubelet-config --patches ${PATCHES_DIR}`;

/**
 * How the kubelet differs from the program. The returned part always restarts the kubelet, so the caller decides
 * whether to apply it.
 */
export async function kubeletNeeds(context: NodeContext): Promise<Need & { needsDrain: boolean; foreign: Flags }> {
  const { remote, settings } = context;
  const { files, inherited } = await kubeletFiles(context);
  const isAsAdopted = isDeepStrictEqual(inherited?.adoptedWith, [settings.kubelet, settings.kubeletExtraArgs]);
  const links = binaryLinks(context).filter(({ name }) => name === "kubelet");
  const seen = await gather(remote, {
    differing: lines(files.map((file) => sh`${hasAnyVersionOf(file)} || printf '%s\n' ${file.path}`)),
    config: sh`cat ${KUBELET_CONFIG}`,
    copy: sh`cat ${KUBELET_CONFIG_COPY}`,
    flags: sh`cat ${FLAGS_FILE}`,
    installed: sh`kubelet --version`,
    lacksResolved: sh`[ -e ${RESOLVED_RESOLV_CONF} ] || echo yes`,
    // The kubelet binary is slow to start, so ask the running one only if it is not the installed one.
    running: sh`program=/proc/"$(systemctl show kubelet -p MainPID --value)"/exe
      [ "$program" -ef "$(command -v kubelet)" ] || "$program" --version`,
  });
  const versions = [versionIn(seen.installed), versionIn(seen.running) ?? settings.version];
  const isUpgrade = versions.some((version) => version !== settings.version);
  const flags = flagsIn(/KUBELET_KUBEADM_ARGS="?([^"\n]*)/.exec(seen.flags)?.[1]?.match(/\S+/g) ?? []);
  const kept = withoutNamesOf(flags, [
    ...settings.kubeletExtraArgs,
    ...releaseOf(settings.version).removedKubeletFlags.map((name) => `--${name}`),
  ]);
  const flagsFile = { path: FLAGS_FILE, content: `KUBELET_KUBEADM_ARGS="${kept.join(" ")}"\n` };
  const [live, copy] = [readConfig(seen.config), readConfig(seen.copy)];
  const ownDifferences = [
    ...nonEmptyLines(seen.differing).map((path) => `${path} is missing or differs`),
    ...withoutNamesOf(flags, kept).map((flag) => `${FLAGS_FILE} has ${flag.split("=")[0]}`),
  ];
  const allFlags = [...kept, ...(inherited?.flags ?? []), ...settings.kubeletExtraArgs];
  const usesMissingResolvedFile =
    !!seen.lacksResolved &&
    live.resolvConf === RESOLVED_RESOLV_CONF &&
    valueOf(allFlags, "resolv-conf") === undefined &&
    (settings.kubelet.resolvConf ?? inherited?.settings.resolvConf) === undefined;
  const differences = [
    ...(usesMissingResolvedFile ? ["the kubelet's resolvConf is of systemd-resolved, which does not run there"] : []),
    ...(isUpgrade ? [`the kubelet is ${versions.find((version) => version !== settings.version) ?? "missing"}`] : []),
    ...(isAsAdopted ? [] : ownDifferences),
    ...changedPaths(meaningOf(copy), meaningOf(live))
      .slice(0, 5)
      .map((path) => `the kubelet's ${path} differs`),
  ];
  const repins = seen.differing.includes(PINNING_FILE) || pinningOf(live) !== pinningOf(copy);
  const limit = seconds(remote.task.timeouts.retry);
  const part = {
    action: isUpgrade ? `upgrade kubelet to ${settings.version}` : "restart kubelet",
    files,
    alters: [KUBELET_CONFIG, KUBELET_CONFIG_COPY, FLAGS_FILE, ...links.map(({ link }) => link)],
    apply: lines([
      kept.length < flags.length && writeChanged([flagsFile]),
      // An adopted kubelet may not have read kubeadm's file so far, which then lacks its settings.
      differences.length + ownDifferences.length > 0 &&
        lines([
          regenerate(context, isUpgrade),
          keepKubeletConfig,
          sh`rm -rf /etc/kubernetes/tmp/kubeadm-kubelet-config*`,
        ]),
      switchLinks(links),
      repins && dropCheckpoints,
      explained(restartKubelet(healthUrl({ ...inherited?.settings, ...settings.kubelet }, allFlags), limit)),
    ]),
    undo: lines([repins && dropCheckpoints, restartKubelet(undefined, limit)]),
  };
  return {
    differences,
    parts: [part],
    needsDrain: isUpgrade || repins,
    foreign: [...kept, ...(inherited?.flags ?? [])].filter((flag) => !isManaged("kubelet", flag)),
  };
}
