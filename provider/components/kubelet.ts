// The kubelet's systemd unit and drop-in, and the symlinks that select the Kubernetes binaries.
import { kubeadmPath, validate } from "../clients/kubeadm";
import type { NodeContext } from "../clients/node-context";
import { overGracefulShutdown } from "../config/graceful-shutdown";
import { underlay, unnamed } from "../config/inheritance";
import { pinningOf } from "../config/pinning";
import { bareConfiguration, kubeletConfiguration, localConfiguration } from "../config/render/kubeadm";
import { flagsIn } from "../config/render/static-pod";
import { daemonUnit, effectiveExecStart, execWord, unitFile } from "../config/render/units";
import { toYaml } from "../config/render/yaml";
import { internalEndpoint } from "../config/settings";
import { httpsUrl } from "../config/values/addresses";
import { type Flags, setFlags, withoutNamesOf } from "../config/values/flags";
import { kubernetesPrograms } from "../os/software";
import { managed, type ManagedFile } from "../runtime/managed";
import { gather, readJsonFile } from "../runtime/reads";
import type { Step } from "../runtime/step";
import { type HostFile, writeFile } from "../scripts/files";
import { CURL, lines, PREAMBLE, type Script, sh } from "../scripts/script";
import { enable, enableAtBoot, unitPath } from "../scripts/systemd";
import { type KubeletInheritance, kubeletInheritanceSchema } from "../stored/adopted-settings";
import {
  DROP_IN,
  FLAGS_FILE,
  GUARD_FILE,
  HOST_SCRIPT,
  INHERITANCE_FILE,
  KUBELET_CERTIFICATE,
  KUBELET_PATCH_FILE,
  PINNING_FILE,
  PKI_DIR,
  UID_FILE,
} from "../stored/paths";

const BIN_DIR = "/usr/local/bin";

const GUARDED = { ExecCondition: `/bin/sh ${GUARD_FILE}` };
const KUBEADM_WIRING =
  "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf " +
  "--config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS";

export const inheritanceFile = (inheritance: KubeletInheritance): HostFile => ({
  path: INHERITANCE_FILE,
  content: JSON.stringify(inheritance),
  mode: "600",
});

interface Link {
  name: string;
  link: string;
  target: string;
}

export function binaryLinks({
  role,
  cluster,
  settings,
}: Pick<NodeContext, "role" | "cluster"> & { settings: { version: string } }): Link[] {
  const programs = cluster.isPreinstalled ? [] : kubernetesPrograms(role, cluster.version, settings.version);
  return programs.map(({ name, path }) => ({ name, link: `${BIN_DIR}/${name}`, target: path }));
}

export const switchLinks = (links: Link[]): Script =>
  lines([
    sh`:`,
    ...links.map(
      ({ link, target }) => sh`test -x ${target}; ln -sfT ${target} ${link}.new; mv -fT ${link}.new ${link}`,
    ),
  ]);

/** Switches kubeadm and kubectl. The kubelet's symlink changes only when the kubelet restarts. */
export function linkTools(context: NodeContext): Step | undefined {
  const links = binaryLinks(context).filter(({ name }) => name !== "kubelet");
  if (links.length === 0) return undefined;
  return managed(context.remote, {
    name: "switch to the staged kubeadm",
    files: [],
    checks: Object.fromEntries(
      links.map(({ name, link, target }) => [
        `${name} is not ${context.cluster.version}`,
        // An adopted machine keeps its own binary while that is identical to the staged one.
        sh`[ "$(readlink ${link})" = ${target} ] || cmp -s "$(command -v ${name})" ${target}`,
      ]),
    ),
    activate: switchLinks(links),
  });
}

/**
 * A machine that was removed while it was down still has a valid certificate, and would register again with
 * a stale pod network. Only a clear answer from the API stops the kubelet, so an outage never does.
 */
function guard({ machine, cluster }: NodeContext): Script {
  const { host, port } = internalEndpoint(cluster.endpoint);
  const url = `${httpsUrl(host, port)}/api/v1/nodes/${machine.identity.nodeName}`;
  return sh`${PREAMBLE}
[ -s ${UID_FILE} ] || exit 0
for try in 1 2 3; do
  answer=$(${CURL} -m 2 -w '\n%{http_code}' --cacert ${PKI_DIR}/ca.crt --cert ${KUBELET_CERTIFICATE} ${url} 2>/dev/null) || answer=
  case $answer in
    *"$(cat ${UID_FILE})"*) exit 0 ;;
    *'"Node"'*200 | *'"NotFound"'*404) echo ${`This machine's Node was deleted. Remove ${UID_FILE} to let it register again.`}; exit 1 ;;
  esac
  sleep 1
done
`;
}

/** The unit's ExecStart, if it passes kubeadm's flags. Such a command is kept, with any other flags that it has. */
export function wiredCommand(unit: string): string | undefined {
  const command = effectiveExecStart(unit, DROP_IN);
  return command?.includes("KUBELET_KUBEADM_ARGS") ? command : undefined;
}

/** An adopted kubelet gets the guard at once, and the rest of the drop-in with its next restart. */
export const addGuard = sh`[ -e ${DROP_IN} ] || { ${writeFile({ path: DROP_IN, content: unitFile({ Service: GUARDED }), mode: "600" })}; systemctl daemon-reload; }`;

function kubeletCommand({ cluster }: NodeContext, unit: string, program: string, flags: Flags): string {
  const base = wiredCommand(unit) ?? `${program} ${KUBEADM_WIRING}`;
  const command = cluster.isPreinstalled
    ? base.replace(`${BIN_DIR}/kubelet `, `${program} `)
    : base.replace(/^\S+\/kubelet(?=\s)/, `${BIN_DIR}/kubelet`);
  return [command, ...setFlags(flags).map(execWord)].join(" ");
}

/** The kubelet's drop-in and configuration patch, which take effect when the kubelet next starts. */
export async function kubeletFiles(
  context: NodeContext,
): Promise<{ files: ManagedFile[]; inherited?: KubeletInheritance }> {
  const { kubelet, kubeletExtraArgs } = context.settings;
  const [{ unit, program }, inherited] = await Promise.all([
    gather(context.remote, { unit: sh`systemctl cat kubelet`, program: sh`command -v kubelet` }),
    readJsonFile(context.remote, INHERITANCE_FILE, kubeletInheritanceSchema),
  ]);

  const kept = {
    settings: unnamed(inherited?.settings ?? {}, kubelet),
    flags: withoutNamesOf(inherited?.flags ?? [], kubeletExtraArgs),
  };
  const [settings, flags] = [underlay(kept.settings, kubelet), [...kept.flags, ...kubeletExtraArgs]];
  const dropIn = unitFile({
    Unit: { After: "containerd.service" },
    Service: {
      EnvironmentFile: `-${FLAGS_FILE}`,
      ...GUARDED,
      // Units that turn swap on or rewrite /etc/hosts may run at any point of the boot.
      ExecStartPre: `-/bin/sh -e ${HOST_SCRIPT}`,
      ExecStart: ["", kubeletCommand(context, unit, program.trim() || `${BIN_DIR}/kubelet`, flags)],
    },
  });
  const files = [
    {
      path: KUBELET_PATCH_FILE,
      content: toYaml(kubeletConfiguration(overGracefulShutdown(settings))),
      formerly: [toYaml(kubeletConfiguration(settings))],
      mode: "600",
    },
    { path: DROP_IN, content: dropIn, mode: "600" },
    { path: PINNING_FILE, content: pinningOf(settings, flags) },
    ...(inherited ? [inheritanceFile(kept)] : []),
  ];
  return { files, inherited };
}

/** kubeadm reloads systemd before it starts the kubelet, so a machine that `awaitsKubeadm` is spared that. */
export function enableKubelet(context: NodeContext, awaitsKubeadm = false): Step {
  const unit = {
    path: unitPath("kubelet"),
    content: daemonUnit("Kubernetes node agent", { ExecStart: `${BIN_DIR}/kubelet ${KUBEADM_WIRING}` }),
    mode: "600",
  };
  return managed(context.remote, {
    name: "enable the kubelet",
    files: [{ path: GUARD_FILE, content: guard(context).text }],
    checks: { "the kubelet does not start at boot": sh`systemctl -q is-enabled kubelet` },
    activate: lines([
      sh`systemctl cat kubelet >/dev/null 2>&1 || { ${writeFile(unit)}; }`,
      (awaitsKubeadm ? enableAtBoot : enable)("kubelet"),
    ]),
  });
}

/** In a patch, kubeadm would drop a misspelt setting without a word. Without a version, it would ask the internet for one. */
export async function validateKubelet({ remote, machine, settings, cluster }: NodeContext): Promise<void> {
  if (Object.keys(settings.kubelet).length === 0) return;
  await validate(
    remote,
    [localConfiguration(machine.identity), bareConfiguration(cluster.version), kubeletConfiguration(settings.kubelet)],
    kubeadmPath(cluster),
  );
}

/** A root shell drops NUL, so another character separates the words. */
export const printKubeletCommand = sh`tr '\0' '\036' </proc/"$(systemctl show kubelet -p MainPID --value)"/cmdline`;
export const kubeletFlagsIn = (printed: string): Flags => flagsIn(printed.split("\u001e").slice(1, -1));
