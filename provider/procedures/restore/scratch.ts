// Runs a function of scripts/scratch-etcd.sh on a control plane, with the etcd of that control plane's own image.
import { containerOf } from "../../config/render/static-pod";
import { qualifiedImage } from "../../os/images";
import { onEach } from "../../runtime/concurrency";
import { type Job, runJob } from "../../runtime/jobs";
import { readIfExists } from "../../runtime/reads";
import { functionsOf, lines, NO_PROXY, type Script, sh } from "../../scripts/script";
import type { StaticPod } from "../../stored/static-pod";
import { UNPACKED_DIR, WORK_DIR } from "./archive";
import { etcdOf, type RestoreMember } from "./member";

const SCRATCH_DIR = `${WORK_DIR}/scratch`;

const fullImageOf = (pod: StaticPod): string => qualifiedImage(containerOf(pod).image);

interface ScratchWork extends Pick<Job, "purpose" | "next"> {
  call: Script;
  /** A file in `UNPACKED_DIR`, which becomes the scratch etcd's data first. */
  snapshot?: string;
  /** `call` runs kube-apiserver too. */
  needsApiServer?: boolean;
}

/** Returns the text of each of `files` that `call` has written, and of etcd's first answer. */
export async function inScratchEtcd<Name extends string>(
  member: RestoreMember,
  { call, snapshot, needsApiServer, ...job }: ScratchWork,
  files: Name[],
): Promise<Record<Name | "header.json", string>> {
  const { remote } = member;
  const inner = lines([functionsOf("scratch-etcd"), call]);
  await remote.task.report(`${remote.label}: ${job.purpose}`);
  await runJob(remote, {
    ...job,
    name: "restore",
    script: sh`${functionsOf("etcd-tools")}
      ${NO_PROXY}; umask 077; image=${fullImageOf(etcdOf(member).pod)}
      rm -rf --one-file-system ${SCRATCH_DIR}; mkdir ${SCRATCH_DIR}; cd ${SCRATCH_DIR}
      trap 'rm -rf --one-file-system "$PRIVATE" scratch member*/ secrets' EXIT
      pull_if_missing "$image"
      ${lines([!!snapshot && sh`etcd_utility "$image" ${UNPACKED_DIR} "$PWD" snapshot restore ${snapshot} --data-dir "$PWD/scratch"`])}
      with_programs_of "$image" ${lines([needsApiServer && sh`with_programs_of ${fullImageOf(member.pods.apiServer!)}`])} unshare -n sh -euc ${inner.text}`,
  });
  const texts = await onEach([...files, "header.json"], async (name) => [
    name,
    (await readIfExists(remote, `${SCRATCH_DIR}/${name}`)) ?? "",
  ]);
  return Object.fromEntries(texts) as Record<Name | "header.json", string>;
}

/** A number of an answer's header. It stays text, since an id has more digits than a JavaScript number holds. */
export const headerField = (answer: string, field: "cluster_id" | "revision"): string | undefined =>
  new RegExp(`"${field}":(\\d+)`).exec(answer)?.[1];
