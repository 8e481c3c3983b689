// For a release that the preview has no table of: asks its programs about their flags, before they replace those that run.
import type { NodeContext } from "../clients/node-context";
import { isTabled, releaseInTag } from "../config/release-flags";
import { containerOf } from "../config/render/static-pod";
import { POD_NAMES } from "../config/values/components";
import { setFlags } from "../config/values/flags";
import { RERUN } from "../errors";
import { qualifiedImage } from "../os/images";
import { gatesIn } from "../plan/hazards/release-flags";
import { Remote } from "../runtime/remote";
import { type Script, sh, stretched } from "../scripts/script";
import { binaryLinks } from "./kubelet";
import type { RenderedPod } from "./static-pod-rendering";
import { imageTag } from "./static-pods";

const REFUSAL = /(unknown flag|flag provided but not defined|unrecognized feature gate|cannot set feature gate)[^"\n]*/;

/** Any other failure is left for the restart to find, which is rolled back. */
async function ask(remote: Remote, title: string, script: Script): Promise<void> {
  const { stdout, stderr } = await remote.attempt(script);
  const [refusal] = REFUSAL.exec(stdout + stderr) ?? [];
  if (refusal)
    throw remote.error(
      `${title} would not start`,
      remote.usefulEnd(refusal),
      `It was not restarted. Correct the program, ${RERUN}`,
    );
}

/** With --version, a program reads its flags and gates, and exits. */
export async function askStagedPods(remote: Remote, pods: Pick<RenderedPod, "component" | "pod">[]): Promise<void> {
  for (const { component, pod } of pods) {
    if (isTabled(component, releaseInTag(imageTag(pod) ?? ""))) continue;
    const { image, command } = containerOf(pod);
    const container = sh`ctr -n k8s.io run --rm ${qualifiedImage(image)} "pulumi-kubeadm-flags-$$"`;
    await ask(
      remote,
      `${POD_NAMES[component]} ${imageTag(pod)}`,
      sh`timeout ${stretched(30)} ${container} ${command} --version </dev/null`,
    );
  }
}

/** A kubelet checks its gates only after --version, so a configuration file that cannot exist stops it instead. */
export async function askStagedKubelet(context: NodeContext): Promise<void> {
  const { version, kubelet, kubeletExtraArgs } = context.settings;
  const gates = gatesIn(kubelet).map((pair) => `--feature-gates=${pair}`);
  const flags = [...gates, ...setFlags(kubeletExtraArgs)];
  if (isTabled("kubelet", version) || flags.length === 0) return;
  const program = binaryLinks(context).find(({ name }) => name === "kubelet")?.target ?? "kubelet";
  await ask(
    context.remote,
    `kubelet ${version}`,
    sh`timeout ${stretched(30)} ${program} ${flags} --config=/dev/null/none`,
  );
}
