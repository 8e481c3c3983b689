// An etcd that runs as a service of its control plane, as Kubespray's does.
import { ETCD_PORTS, httpsUrl } from "../config/values/addresses";
import { RERUN } from "../errors";
import { etcdSettingsIn, KUBESPRAY } from "../plan/kubespray";
import type { NodeHost } from "../runtime/access";
import { runJob } from "../runtime/jobs";
import { managed } from "../runtime/managed";
import { existingPaths, readIfExists } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { begin, lazily, onlyIf, type Step } from "../runtime/step";
import { lines, NO_PROXY, sh } from "../scripts/script";
import { HOST_ETCD_FILE, PKI_DIR, UPGRADE_BACKUP_DIR } from "../stored/paths";
import { manifestPath } from "./static-pod-rendering";

const CLIENT_DIR = `${PKI_DIR}/etcd`;

/** Empty on a machine that has none. */
export const hostEtcdSettings = async (remote: Remote): Promise<ReturnType<typeof etcdSettingsIn>> =>
  etcdSettingsIn((await readIfExists(remote, KUBESPRAY.etcdEnvironment)) ?? "");

export const runsHostEtcd = sh`[ -e ${KUBESPRAY.etcdEnvironment} ] && systemctl -q is-enabled etcd`;

/** Links its certificates to where kubeadm's etcd has them, so that every check of the quorum works as usual. */
export function linkHostEtcd(remote: Remote): Step {
  const name = "reach the host's etcd";
  const step = lazily(name, async () => {
    const settings = await hostEtcdSettings(remote);
    const links = Object.entries({
      "ca.crt": settings["trusted-ca-file"],
      "healthcheck-client.crt": settings["etcdctl-cert"] ?? settings["cert-file"],
      "healthcheck-client.key": settings["etcdctl-key"] ?? settings["key-file"],
    }).map(([link, target = ""]) => ({ link: `${CLIENT_DIR}/${link}`, target }));
    return managed(remote, {
      name,
      files: [{ path: HOST_ETCD_FILE, content: `${settings["data-dir"]}\n` }],
      checks: {
        [`${CLIENT_DIR} lacks etcd's certificates`]: lines(links.map(({ link }) => sh`[ -s ${link} ] || exit`)),
      },
      activate: lines([sh`mkdir -p ${CLIENT_DIR}`, ...links.map(({ link, target }) => sh`ln -sfT ${target} ${link}`)]),
    });
  });
  // Once the member is a static pod, the files there are its own.
  return onlyIf(async () => (await existingPaths(remote, [manifestPath("etcd")])).length === 0, step);
}

/** Stands in for a backup, which needs etcd's pod. A resumed operation keeps the snapshot of its first try. `spare` earlier ones stay. */
export async function snapshotHostEtcd({ remote, machine }: NodeHost, name: string, spare = 0): Promise<void> {
  const file = `${UPGRADE_BACKUP_DIR}/etcd-${name}.db`;
  const tls = sh`--cacert ${CLIENT_DIR}/ca.crt --cert ${CLIENT_DIR}/healthcheck-client.crt --key ${CLIENT_DIR}/healthcheck-client.key`;
  await begin(remote, "take a snapshot of etcd");
  await runJob(remote, {
    name: "backup",
    purpose: "take a snapshot of etcd",
    script: sh`[ -z "$(find ${file} -mmin -60 2>/dev/null)" ] || exit 0
      ${NO_PROXY}; umask 077; mkdir -p ${UPGRADE_BACKUP_DIR}
      etcdctl --endpoints ${httpsUrl(machine.identity.nodeIp, ETCD_PORTS.client)} ${tls} snapshot save ${file}
      ls -t ${UPGRADE_BACKUP_DIR}/etcd-before-*.db | tail -n +${spare + 2} | xargs -r rm`,
  });
}

export function refuseToJoin(remote: Remote): never {
  throw remote.error(
    "cannot join as a control plane",
    "etcd runs as a service of the others",
    `Take etcd.hostService out, which moves etcd into static pods, ${RERUN}`,
  );
}
