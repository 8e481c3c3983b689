// `etcd.dataDir` on a running member.
import type { MemberContext } from "../clients/node-context";
import { manifestPath, newRevision, type RenderedPod } from "../components/static-pod-rendering";
import { awaited, parkApiServer, PARKED } from "../components/static-pods";
import { dataDirOf, withDataDir } from "../config/render/etcd-data";
import { flagValueIn, hostPathOf, withRevision } from "../config/render/static-pod";
import { toYaml } from "../config/render/yaml";
import { RERUN } from "../errors";
import { isWithin } from "../plan/hazards/setup";
import { awaitNewPod, awaitPod, markTime } from "../runtime/probes";
import { existingPaths } from "../runtime/reads";
import { transact } from "../runtime/transaction";
import { functionsOf, lines, sh, using } from "../scripts/script";
import { UNDO_DIR } from "../stored/paths";
import type { StaticPod } from "../stored/static-pod";
import { awaitServing, checkQuorum } from "./serving";

const FORMER_MANIFEST = `${UNDO_DIR}/etcd.yaml`;

const UNPARK = sh`[ ! -e ${PARKED} ] || mv ${PARKED} ${manifestPath("apiServer")}`;

async function checkMove({ remote }: MemberContext, live: StaticPod, from: string, to: string): Promise<void> {
  const walDir = flagValueIn(live, "wal-dir");
  const because =
    walDir && isWithin(hostPathOf(live, walDir) ?? "", from)
      ? `its --wal-dir is in ${from}`
      : (await remote.run("look at etcd's folders", using("etcd-move", sh`check_move ${from} ${to}`))).trim();
  if (because)
    throw remote.error(
      `cannot move etcd's data to ${to}`,
      because,
      `etcd was left as it is. Fix that, or choose another etcd.dataDir, ${RERUN}`,
    );
}

/**
 * A transaction of its own, which changes nothing but the folder. The usual undo, which puts the old manifest back, would
 * start etcd on data that is behind.
 */
export async function moveEtcdData(context: MemberContext, pods: RenderedPod[]): Promise<void> {
  const { remote } = context;
  const [etcd, apiServer] = ["etcd", "apiServer"].map((name) => pods.find(({ component }) => component === name));
  const [from, to] = [dataDirOf(etcd?.live), etcd?.dueDataDir];
  if (!etcd?.live || !from || !to) return;
  await checkMove(context, etcd.live, from, to);
  await checkQuorum(context);
  const revision = newRevision();
  const moved = withRevision(withDataDir(etcd.live, to), revision);
  const functions = functionsOf("etcd-move");
  const startApiServer = lines([UNPARK, apiServer?.live && awaitPod(awaited(remote, "apiServer", apiServer.live))]);
  remote.task.hasChanged = true;
  await transact(remote, `move etcd's data to ${to}`, [
    {
      apply: lines([
        functions,
        sh`cp ${manifestPath("etcd")} ${FORMER_MANIFEST}.draft; sync ${FORMER_MANIFEST}.draft; mv ${FORMER_MANIFEST}.draft ${FORMER_MANIFEST}`,
        sh`printf %s ${toYaml(moved)} >"$PRIVATE/etcd.yaml"`,
        apiServer?.live && parkApiServer,
        markTime,
        sh`switch_folder ${from} ${to} "$PRIVATE/etcd.yaml"`,
        awaitNewPod(awaited(remote, "etcd", moved)),
        startApiServer,
        sh`drop_copy ${from} ${to}`,
      ]),
      undo: lines([
        functions,
        sh`trap ${UNPARK.text} EXIT`,
        sh`[ ! -e ${FORMER_MANIFEST} ] || undo_move ${from} ${to} ${FORMER_MANIFEST} ${revision}`,
        startApiServer,
      ]),
    },
  ]);
  await awaitServing(context);
}

/** A manifest that is missing says nothing of where the data is. On an empty folder, a lone etcd would found a new cluster. */
export async function checkHasEtcdData({ remote }: MemberContext, pods: RenderedPod[]): Promise<void> {
  const dir = dataDirOf(pods.find(({ component, live }) => component === "etcd" && !live)?.pod);
  if (dir && (await existingPaths(remote, [`${dir}/member`])).length === 0)
    throw remote.error(
      "cannot start etcd",
      `its manifest is missing, and ${dir} holds no data`,
      `Put the manifest back, or set etcd.dataDir to the folder that has the data, or replace the machine, ${RERUN}`,
    );
}
