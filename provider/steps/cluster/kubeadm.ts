import { toYaml } from "../../config/render/yaml";
import { type Script, sh } from "../../ssh/script";
import { PRIVATE_DIR } from "./api";

/** Runs a short kubeadm command on a configuration that exists only in memory, and only meanwhile. */
export const kubeadmWith = (documents: object[], ...args: string[]): Script => sh`(${PRIVATE_DIR}
  printf %s ${toYaml(...documents)} >"$dir/kubeadm.yaml"
  kubeadm ${args} --config "$dir/kubeadm.yaml")`;
