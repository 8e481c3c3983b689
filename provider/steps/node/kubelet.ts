import { httpsUrl } from "../../config/addresses";
import { setFlags } from "../../config/flags";
import { CONFIG_DIR, PATCHES_DIR, PKI_DIR, RECORD_DIR, stagedBinaries } from "../../config/paths";
import { kubeletConfiguration } from "../../config/render/kubeadm";
import { daemonUnit, effectiveExecStart, execWord, unitFile } from "../../config/render/units";
import { toYaml } from "../../config/render/yaml";
import { internalEndpoint } from "../../config/settings";
import { gather, writeFile } from "../../ssh/files";
import { lines, PREAMBLE, type Script, sh } from "../../ssh/script";
import { CURL } from "../cluster/api";
import { kubernetesPrograms } from "../host/software";
import { enable, managed, unitPath } from "../managed";
import { lazily, type Step } from "../step";
import type { NodeContext } from "./context";

const BIN_DIR = "/usr/local/bin";
export const DROP_IN = `${unitPath("kubelet")}.d/20-pulumi-kubeadm.conf`;
export const GUARD_FILE = `${CONFIG_DIR}/check-membership.sh`;
export const UID_FILE = `${RECORD_DIR}/node-uid`;
export const KUBELET_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem";

const KUBEADM_WIRING =
  "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf " +
  "--config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS";

export function linkBinaries({ remote, role, cluster }: NodeContext): Step | undefined {
  if (cluster.isPreinstalled) return undefined;
  const links = kubernetesPrograms(role).map((name) => ({
    name,
    link: `${BIN_DIR}/${name}`,
    target: `${stagedBinaries(cluster.version)}/${name}`,
  }));
  return managed(remote, {
    name: "switch to the staged binaries",
    files: [],
    checks: Object.fromEntries(
      links.map(({ name, link, target }) => [
        `${name} is not ${cluster.version}`,
        sh`[ "$(readlink ${link})" = ${target} ]`,
      ]),
    ),
    activate: lines(
      links.map(({ link, target }) => sh`test -x ${target}; ln -sfT ${target} ${link}.new; mv -fT ${link}.new ${link}`),
    ),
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

/** A unit that is wired for kubeadm is kept, with whatever else its command has. */
function kubeletCommand({ cluster, settings }: NodeContext, unit: string, program: string): string {
  const existing = effectiveExecStart(unit, DROP_IN);
  const fit = existing?.includes("KUBELET_KUBEADM_ARGS") ? existing : `${program} ${KUBEADM_WIRING}`;
  const command = cluster.isPreinstalled ? fit : fit.replace(/^\S+\/kubelet(?=\s)/, `${BIN_DIR}/kubelet`);
  return [command, ...setFlags(settings.kubeletExtraArgs).map(execWord)].join(" ");
}

/** Takes effect when the kubelet next starts. */
export function configureKubelet(context: NodeContext): Step {
  const { remote, settings } = context;
  const name = "configure the kubelet";
  return lazily(name, async () => {
    const { unit, program } = await gather(remote, {
      unit: sh`systemctl cat kubelet`,
      program: sh`command -v kubelet`,
    });
    const dropIn = unitFile({
      Unit: { After: "containerd.service" },
      Service: {
        EnvironmentFile: "-/var/lib/kubelet/kubeadm-flags.env",
        ExecCondition: `/bin/sh ${GUARD_FILE}`,
        ExecStart: ["", kubeletCommand(context, unit, program.trim())],
      },
    });
    const base = {
      path: unitPath("kubelet"),
      content: daemonUnit("Kubernetes node agent", { ExecStart: `${BIN_DIR}/kubelet ${KUBEADM_WIRING}` }),
    };
    return managed(remote, {
      name,
      files: [
        {
          path: `${PATCHES_DIR}/kubeletconfiguration+merge.yaml`,
          content: toYaml(kubeletConfiguration(settings.kubelet)),
          mode: "600",
        },
        { path: GUARD_FILE, content: guard(context).text },
        { path: DROP_IN, content: dropIn, mode: "600" },
      ],
      checks: { "the kubelet does not start at boot": sh`systemctl -q is-enabled kubelet` },
      activate: lines([!unit && writeFile(base), enable("kubelet")]),
    });
  });
}
