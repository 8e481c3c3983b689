// Control planes that a restore could not reach may only be cut off, and could serve the old data once they are back.
// The restored control planes watch for them, and lock the old etcd as soon as it has quorum. No data is deleted.
import { z } from "zod";
import { callEtcd, etcdCurl, linearizableRead } from "../../clients/etcd";
import { unitFile } from "../../config/render/units";
import { milliseconds } from "../../config/values/duration";
import type { NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { managed } from "../../runtime/managed";
import { look, nonEmptyLines, readIfExists } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { converge } from "../../runtime/step";
import { retrying } from "../../runtime/waiting";
import { writeChanged } from "../../scripts/files";
import { lines, PREAMBLE, type Script, sh } from "../../scripts/script";
import { enable, systemctl, unitPath } from "../../scripts/systemd";
import { CONFIG_DIR, RESTORE_DIR, RESTORE_RECORD_FILE } from "../../stored/paths";

const UNIT = "pulumi-kubeadm-fence";
const SCRIPT = `${CONFIG_DIR}/fence.sh`;

/** With authentication on and no user but root, etcd refuses every request of the API servers. */
const LOCK: [string, object][] = [
  ["auth/user/add", { name: "root", options: { no_password: true } }],
  ["auth/role/add", { name: "root" }],
  ["auth/user/grant", { user: "root", role: "root" }],
  ["auth/enable", {}],
];

/** A machine may be gone for good, so one curl asks for an hour. One before 7.71 cannot, and is started for each try. */
const LET_CURL_RETRY = sh`retries='--retry 3600 --retry-delay 1 --retry-all-errors'
curl $retries --version >/dev/null 2>&1 || retries=`;

/** Ends once the etcd at `ip` is locked, or has data from this restore or a later one, whose revisions are higher. */
const watch = (ip: string, restoredRevision: string): Script => sh`while sleep 0.3; do
    answer=$(${linearizableRead(ip)} $retries 2>/dev/null) || continue
    case $answer in *CommonName* | *'user name is empty'*) break ;; esac
    revision=$(printf %s "$answer" | sed -nE 's/.*"revision":"([0-9]+)".*/\1/p')
    [ -n "$revision" ] || continue
    [ "$revision" -lt ${restoredRevision} ] || break
    echo ${`Locking the etcd at ${ip}, which has the data from before a restore.`}
    ${lines(LOCK.map(([path, body]) => sh`${etcdCurl(ip, `/v3/${path}`, 4)} -d ${JSON.stringify(body)} >/dev/null || true`))}
  done &`;

async function install(remote: Remote, script: string): Promise<void> {
  const unit = unitFile({
    Unit: { Description: "Locks etcd members that missed a restore", After: "network-online.target" },
    Service: { ExecStart: `/bin/sh ${SCRIPT}`, Restart: "on-failure", RestartSec: "2" },
    Install: { WantedBy: "multi-user.target" },
  });
  await converge(remote, [
    managed(remote, {
      name: "watch for control planes that missed the restore",
      files: [
        { path: SCRIPT, content: script },
        { path: unitPath(UNIT), content: unit },
      ],
      activate: lines([enable(UNIT), systemctl("restart", UNIT)]),
    }),
  ]);
}

export async function fenceOff(members: NodeHost[], missedIps: string[]): Promise<void> {
  if (missedIps.length === 0) return;
  await onEach(members, async (member) => {
    const { header } = await retrying(member.remote.task, milliseconds(member.remote.task.timeouts.retry), () =>
      callEtcd(member, "kv/range", { key: "AA==" }, z.object({ header: z.object({ revision: z.string() }) })),
    );
    const retire = sh`systemctl -q disable ${UNIT}; rm -f ${unitPath(UNIT)} ${SCRIPT}`;
    const script = lines([
      PREAMBLE,
      LET_CURL_RETRY,
      ...missedIps.map((ip) => watch(ip, header.revision)),
      sh`wait`,
      retire,
    ]);
    await install(member.remote, `${script.text}\n`);
  });
}

/** A control plane that joins copies from `peer` the marks of finished restores, and the watch for old etcd members. */
export async function inheritRestores(joiner: Remote, peer: Remote): Promise<void> {
  const [fence, markers] = await Promise.all([readIfExists(peer, SCRIPT), look(peer, sh`ls ${RESTORE_DIR}/*.done`)]);
  const files = nonEmptyLines(markers).map((path) => ({ path, content: "done" }));
  // A control plane that died during a restore still has the record of it.
  if (files.length > 0)
    await joiner.run("note the restores that are done", lines([sh`rm -f ${RESTORE_RECORD_FILE}`, writeChanged(files)]));
  if (fence) await install(joiner, fence);
}
