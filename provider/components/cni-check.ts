// Connects a network namespace as a pod's would be, with no pod.
import { z } from "zod";
import { cniFoldersOn, CONFIG_FILE } from "../os/containerd";
import { gather } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { type Script, sh, stretched, using } from "../scripts/script";
import { parseJson } from "../stored/json";
import { CNI_CONFIG_DIR, CNI_PLUGIN_DIR, OUR_CNI_FILES } from "../stored/paths";

/** A check endpoint removes itself after this long. */
export const LIFETIME_SECONDS = 300;

export const stopCheckEndpoint = (name: string): Script => sh`systemctl stop ${name} 2>/dev/null || true`;

/** Plugins that need nothing from Kubernetes, and so can be called without a pod. */
const plainPlugin = z.looseObject({ type: z.enum(["bridge", "ptp"]) });
const plainConfig = z.union([
  plainPlugin,
  z
    .object({ cniVersion: z.string(), name: z.string(), plugins: z.tuple([plainPlugin], z.unknown()) })
    .transform(({ plugins: [first], ...shared }) => ({ ...first, ...shared })),
]);

/** The script that has our own CNI file's plugin connect a check endpoint. Undefined where that takes a pod. */
export async function attachCheckEndpoint(remote: Remote, name: string): Promise<Script | undefined> {
  const seen = await gather(remote, {
    cni: sh`cat ${CNI_CONFIG_DIR}/"$(cat ${OUR_CNI_FILES})"`,
    containerd: sh`cat ${CONFIG_FILE}`,
  });
  const config = parseJson(plainConfig, seen.cni);
  const paths = [...cniFoldersOn(remote, seen.containerd).plugins, CNI_PLUGIN_DIR].join(":");
  return (
    config &&
    using(
      "network-test",
      sh`[ ! -e /run/pulumi-kubeadm/${name} ] || ${stopCheckEndpoint(name)}; attach_check_endpoint ${name} ${stretched(LIFETIME_SECONDS)} ${paths} ${config.type} ${JSON.stringify(config)}`,
    )
  );
}

/** Every node has the pause image already. */
export const printPauseImage = sh`timeout ${stretched(60)} ctr -n k8s.io images ls -q | grep -m 1 '/pause:'`;
