// Writes the files of several steps, and puts them into effect, in one script.
import { type HostFile, writeChanged } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";
import { PENDING_DIR } from "../stored/paths";
import { nonEmptyLines } from "./reads";
import type { Remote } from "./remote";

export interface Bundle {
  /** A verb phrase, such as "enable the kubelet". */
  name: string;
  files?: HostFile[];
  /** Puts the files into effect. */
  activate?: Script;
  /** A file that exists from before the first write until the last activation, so that an interruption is seen. */
  marker?: string;
}

const ACTIVATING = "pulumi-kubeadm activates: ";

export async function installBundles(remote: Remote, bundles: Bundle[]): Promise<void> {
  const [first] = bundles;
  if (!first) return;
  const markers = bundles.flatMap(({ marker }) => marker ?? []);
  const { code, stdout, stderr } = await remote.attempt(
    lines([
      markers.length > 0 && sh`[ -d ${PENDING_DIR} ] || mkdir -p ${PENDING_DIR}`,
      ...markers.map((marker) => sh`: >${marker}`),
      writeChanged(bundles.flatMap(({ files = [] }) => files)),
      ...bundles.map(
        ({ name, activate }) =>
          activate &&
          sh`echo; echo ${ACTIVATING + name}; (:
${activate}
)`,
      ),
      markers.length > 0 && sh`rm -f ${markers}`,
    ]),
  );
  if (code === 0) return;
  const failed = nonEmptyLines(stdout)
    .findLast((line) => line.startsWith(ACTIVATING))
    ?.slice(ACTIVATING.length);
  throw await remote.commandError(`cannot ${failed ?? first.name}`, remote.usefulEnd(stderr), code);
}
