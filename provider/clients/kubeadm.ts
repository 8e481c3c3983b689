// Runs short kubeadm commands on a host.
import { toYaml } from "../config/render/yaml";
import { RERUN } from "../errors";
import type { Remote } from "../runtime/remote";
import { NO_PROXY, PRIVATE_DIR, type Script, sh } from "../scripts/script";
import { stagedBinaries } from "../stored/paths";

/** Runs a command with `--config`. The file is kept in memory, and removed when the command ends. */
export const withConfiguration = (documents: object[], ...command: string[]): Script => sh`(${PRIVATE_DIR}; ${NO_PROXY}
  printf %s ${toYaml(...documents)} >"$dir/kubeadm.yaml"
  ${command} --config "$dir/kubeadm.yaml")`;

export const kubeadmWith = (documents: object[], ...args: string[]): Script =>
  withConfiguration(documents, "kubeadm", ...args);

/** The kubeadm of the cluster's version, even if the node's PATH still has an older one. */
export const kubeadmPath = ({ version, isPreinstalled }: { version: string; isPreinstalled: boolean }): string =>
  isPreinstalled ? "kubeadm" : `${stagedBinaries(version)}/kubeadm`;

export async function validate(remote: Remote, documents: object[], kubeadm = "kubeadm"): Promise<void> {
  const { code, stderr } = await remote.attempt(withConfiguration(documents, kubeadm, "config", "validate"));
  if (code !== 0)
    throw remote.error("kubeadm refuses the configuration", remote.usefulEnd(stderr), `Correct the program, ${RERUN}`);
}
