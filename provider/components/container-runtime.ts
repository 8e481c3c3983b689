// Replaces a running node's containerd, runc and CNI plugins with those that its Host has staged.
import type { NodeContext } from "../clients/node-context";
import { PART_NAMES, type RuntimePart } from "../config/container-runtime";
import { seconds } from "../config/values/duration";
import { entriesOf } from "../config/values/objects";
import { versionIn } from "../config/values/versions";
import {
  installedMarker,
  placeStaged,
  PROGRAM_DROP_IN,
  programDropIn,
  stagedRuntime,
  TARGET_DIRS,
  wantedMarker,
} from "../os/container-runtime";
import { criWorks } from "../os/containerd";
import { together } from "../runtime/concurrency";
import { restartKubelet } from "../runtime/probes";
import { gather, look, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Need } from "../runtime/transaction";
import { lines, type Script, sh, stretched } from "../scripts/script";
import { systemctl } from "../scripts/systemd";
import { attachCheckEndpoint, printPauseImage } from "./cni-check";

export const restartContainerd = sh`${systemctl("restart", "containerd")}; ${criWorks} || { echo "containerd's CRI plugin does not load."; exit 1; }`;

const ctr = sh`timeout ${stretched(60)} ctr -n k8s.io`;
const CHECK_CONTAINER = "pulumi-kubeadm-check";
const removeCheck = sh`{ ${ctr} tasks rm -f ${CHECK_CONTAINER} || true; ${ctr} containers rm ${CHECK_CONTAINER} || true; systemctl stop ${CHECK_CONTAINER} || true; } >/dev/null 2>&1`;

/** containerd starts whatever its shim, runc and the plugins are like. Only a new container and its network show that they work. */
const runtimeCheck = (attach: Script | undefined): Script => sh`${removeCheck}
  ${ctr} run -d --null-io "$(${printPauseImage})" ${CHECK_CONTAINER}
  ${attach ?? sh`:`}
  ${removeCheck}`;

interface Staged {
  part: RuntimePart;
  dir: string;
  /** The programs, unless they are in use already. */
  names: string[];
}

/** For each part that the node must have a release of, what is staged of it. `dir` is empty if that is something else. */
function readStaged({ remote, settings: { runtime = {} } }: NodeContext): Promise<Staged[]> {
  const read = async ([part, release]: [RuntimePart, string]): Promise<Staged> => {
    const dir = stagedRuntime(part, release);
    const [seen, ...names] = nonEmptyLines(
      await look(
        remote,
        sh`[ "$(cat ${wantedMarker(part)})" = ${dir} ]; echo staged; [ "$(cat ${installedMarker(part)})" = ${dir} ] || ls ${dir}`,
      ),
    );
    return { part, dir: seen ? dir : "", names };
  };
  return Promise.all(entriesOf(runtime).map(read));
}

/** A machine that was down for its Host's update may be back for its node's. */
export async function unstagedRuntime(context: NodeContext): Promise<{ pending: string[]; needs: string[] }> {
  const missing = (await readStaged(context)).filter(({ dir }) => !dir);
  return {
    pending: missing.map(({ part }) => `it has yet to get ${PART_NAMES[part]}`),
    needs: missing.length > 0 ? ["drain", "runtime"] : [],
  };
}

export async function runtimeNeeds(context: NodeContext): Promise<Need> {
  const { remote } = context;
  const due = (await readStaged(context)).filter(({ names }) => names.length > 0);
  if (due.length === 0) return { differences: [], parts: [] };
  const [unit, attach] = await together(
    look(remote, sh`systemctl cat containerd`),
    attachCheckEndpoint(remote, CHECK_CONTAINER),
  );
  const check = sh`sh -ec ${runtimeCheck(attach).text}`;
  const hasContainerd = due.some(({ part }) => part === "containerd");
  const restart = hasContainerd && sh`systemctl daemon-reload; ${restartContainerd}`;
  const startKubelet = restartKubelet(undefined, seconds(remote.task.timeouts.retry));
  return {
    differences: due.map(({ part }) => `another release of ${PART_NAMES[part]} is staged`),
    parts: [
      {
        action: `replace ${due.map(({ part }) => PART_NAMES[part]).join(", ")}`,
        files: hasContainerd ? programDropIn(unit) : [],
        alters: [
          PROGRAM_DROP_IN,
          ...due.flatMap(({ part, names }) => [
            installedMarker(part),
            ...names.map((name) => `${TARGET_DIRS[part]}/${name}`),
          ]),
        ],
        apply: lines([
          // The check counts only where the old runtime passes it, which it may not with another snapshotter.
          sh`if ${check} >/dev/null 2>&1; then passed_before=yes; else passed_before=; fi`,
          // No pod may start meanwhile: an older containerd that is put back could not take it over.
          sh`systemctl stop kubelet`,
          ...due.map(({ part, dir }) => placeStaged(part, dir)),
          restart,
          sh`[ -z "$passed_before" ] || ${check} || { echo 'The new runtime cannot start and connect a container.'; exit 1; }`,
          removeCheck,
          startKubelet,
        ]),
        undo: lines([removeCheck, restart, removeCheck, startKubelet]),
      },
    ],
  };
}

export async function runtimeVersionsOf(remote: Remote): Promise<{ containerd?: string; runc?: string }> {
  const seen = await gather(remote, { containerd: sh`containerd --version`, runc: sh`runc --version` });
  return { containerd: versionIn(seen.containerd), runc: versionIn(seen.runc) };
}
