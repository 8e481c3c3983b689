// crictl and etcdctl, for whoever logs in to a node. The provider uses neither, and a machine keeps any that it has.
import { crictlDownload } from "../config/downloads";
import type { HostSettings } from "../config/host";
import { causeOf } from "../errors";
import { JobError } from "../runtime/jobs";
import { holds } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { applying, OUTDATED, type Step } from "../runtime/step";
import { hasFile, type HostFile, writeFile } from "../scripts/files";
import { functionsOf, lines, type Script, sh } from "../scripts/script";
import { CRI_SOCKET } from "../stored/paths";
import { downloadStep, fetchVerified, placeProgram } from "./software";

const BIN_DIR = "/usr/local/bin";
/** scripts/uninstall.sh knows our files by this line. */
const OURS = "# Written by pulumi-kubeadm.";

function filesOf({ role, cluster }: HostSettings): HostFile[] {
  const crictl = { path: "/etc/crictl.yaml", content: `${OURS}\nruntime-endpoint: ${CRI_SOCKET}\n` };
  const script = lines([functionsOf("etcdctl"), sh`PATH=$PATH:${BIN_DIR}; run_etcdctl "$@"`]);
  const etcdctl = { path: `${BIN_DIR}/etcdctl`, content: `#!/bin/sh\n${OURS}\n${script.text}\n`, mode: "755" };
  return role === "controlPlane" && !cluster.hasExternalEtcd ? [crictl, etcdctl] : [crictl];
}

export function configureShellTools(remote: Remote, host: HostSettings): Step {
  const files = filesOf(host);
  const isAsItShouldBe = (file: HostFile): Script =>
    sh`[ -e ${file.path} ] && { ! grep -qxF ${OURS} ${file.path} || ${hasFile(file)}; }`;
  // A /usr/local that is full or read-only must not stop a preinstalled machine.
  const write = (file: HostFile): Script =>
    sh`${isAsItShouldBe(file)} || { set +e; (set -e; ${writeFile(file)}) 2>/dev/null; set -e; }`;
  const bundle = { name: "set up crictl and etcdctl", activate: lines(files.map(write)) };
  const check = lines(files.map((file) => sh`${isAsItShouldBe(file)} || exit`));
  return {
    name: bundle.name,
    observe: async () => ((await holds(remote, check)) ? [] : [OUTDATED]),
    apply: applying(remote, bundle),
  };
}

/** A cluster works without it, so a download that fails is only a warning. */
export function installCrictl(remote: Remote, { cluster }: HostSettings, arch: string): Step | undefined {
  const download = crictlDownload(cluster.install, arch);
  if (!download) return undefined;
  const script = sh`${fetchVerified(download, "file")}; tar -xzf file crictl; ${placeProgram(sh`crictl`, BIN_DIR)}`;
  const step = downloadStep(remote, "crictl", sh`command -v crictl`, script, "install.source");
  const warn = (error: unknown): Promise<void> => {
    if (!(error instanceof JobError)) throw error;
    return remote.task.warn(`${remote.label} has no crictl: ${causeOf(error)}`);
  };
  return { ...step, apply: () => step.apply().catch(warn) };
}
