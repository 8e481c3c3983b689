// Takes one backup on a control plane. It reads the cluster's facts as it runs, so it stays right without a Pulumi run.
import { isEtcdHealthy } from "../../clients/etcd";
import { ENCRYPTION_FLAG } from "../../config/flag-rules";
import type { Backup } from "../../config/schema/backup";
import { ETCD_PORTS, httpsUrl } from "../../config/values/addresses";
import type { PodComponent } from "../../config/values/components";
import { useProxy } from "../../os/proxy";
import { lines, PREAMBLE, type Script, sh } from "../../scripts/script";
import { ARCHIVE_FORMAT, ENCRYPTION, MANIFEST, POD_RECORD, SAFE_PATH, SNAPSHOT } from "../../stored/archive";
import type { Identity } from "../../stored/machine-record";
import { BACKUP_STATE_DIR, PKI_DIR, POD_RECORD_FILE, SUCCESS_MARKER } from "../../stored/paths";
import { manifestPath } from "../static-pod-rendering";
import { etcdTools } from "./etcd-tools";

const WORK_DIR = `${BACKUP_STATE_DIR}/work`;
const DEFAULT_KEEP = 7;
const SPARE_MIB = 256;

const fail = (message: string): Script => sh`{ printf '%s\n' ${message} >&2; exit 1; }`;
const imageIn = (manifest: string): Script => sh`sed -nE 's/^[ -]*image: *"?([^" ]+).*/\1/p' ${manifest} | head -n 1`;

const flagIn = (component: PodComponent, name: string): Script =>
  sh`sed -nE ${`s/^[ -]*"?--${name}=([^"]+).*/\\1/p`} ${manifestPath(component)} | tail -n 1`;

/** It is put together on the disk that etcd may be using too, so it must not fill that. */
const checkRoom = sh`size=$(du -sm "$(${flagIn("etcd", "data-dir")})/member/snap" 2>/dev/null | cut -f 1)
  [ "$(df -m --output=avail . | tail -n 1)" -ge $((\${size:-0} * 2 + ${SPARE_MIB})) ] || ${fail(`${BACKUP_STATE_DIR} has no room for two copies of etcd's data.`)}`;

/** etcd ends a snapshot with its hash. */
const saveSnapshot = (nodeIp: string): Script => sh`
  ${isEtcdHealthy(nodeIp)} || ${fail("This etcd member is down, or has no quorum.")}
  pki=${PKI_DIR}/etcd
  in_etcd_image etcdctl --endpoints ${httpsUrl(nodeIp, ETCD_PORTS.client)} --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key snapshot save ${WORK_DIR}/${SNAPSHOT}
  [ "$(head -c -32 ${SNAPSHOT} | sha256sum | cut -c 1-64)" = "$(tail -c 32 ${SNAPSHOT} | od -An -v -tx1 | tr -d ' \n')" ] || ${fail("The snapshot does not match its hash.")}
  revision=$(etcd_utility snapshot status ${WORK_DIR}/${SNAPSHOT} -w json | sed -nE 's/.*"revision":([0-9]+).*/\1/p')
  [ -n "$revision" ] || ${fail("etcd cannot read the snapshot.")}`;

/** As the API server sees it, since a volume may have it at another path. */
const copyEncryption = sh`
  path=$(${flagIn("apiServer", ENCRYPTION_FLAG)})
  if [ -n "$path" ]; then
    pid=$(grep -lsx kube-apiserver /proc/[0-9]*/comm | cut -d / -f 3 | head -n 1)
    cp /proc/"$pid"/root"$path" ${ENCRYPTION} 2>/dev/null || cp "$path" ${ENCRYPTION}
  fi`;

const writeManifest = (clusterId: string, nodeName: string): Script => sh`
  files=$(find . -type f | cut -c 3- | grep -E ${SAFE_PATH} | sort)
  version=$(${imageIn(manifestPath("apiServer"))} | sed -E 's/@.*//; s/.*:v?//')
  printf '{\n  "format": %s,\n  "clusterId": "%s",\n  "nodeName": "%s",\n  "createdAt": "%s",\n  "kubernetesVersion": "%s",\n  "etcdImageTag": "%s",\n  "revision": %s,\n  "sha256": {\n%s\n  }\n}\n' \
    ${ARCHIVE_FORMAT} ${clusterId} ${nodeName} "$(date -u -d @$now +%FT%TZ)" "$version" "\${image##*:}" "$revision" \
    "$(sha256sum $files | sed -E 's/(\S+)  (.*)/    "\2": "\1",/; $s/,$//')" >${MANIFEST}`;

/** A command that does not ask for the archive's path gets it as its last argument. */
function upload(command: string): Script {
  const text = /\$\{?(1|@|ARCHIVE)/.test(command) ? command : `${command.trimEnd()} "$1"`;
  return sh`printf '%s\n' ${text} >upload
    (${useProxy}; cd /; export HOME=/root ARCHIVE="$archive"; exec sh -e ${WORK_DIR}/upload "$archive" 9>&-) || ${fail("The upload failed. The archive is kept.")}`;
}

/** Names carry the cluster and the node, so that machines which share a directory prune only their own. */
export function backupScript(backup: Backup, clusterId: string, { nodeName, nodeIp }: Identity): Script {
  const { directory, keep = DEFAULT_KEEP } = backup;
  const stem = `${clusterId.split(":")[1]!.slice(0, 8)}-${nodeName.slice(0, 200)}`;
  const draft = `${directory}/.${stem}.partial`;
  return lines([
    sh`${PREAMBLE}; umask 077; mkdir -p ${BACKUP_STATE_DIR}; exec 9>${BACKUP_STATE_DIR}/lock; flock 9`,
    sh`tidy() { rm -rf --one-file-system ${WORK_DIR}; rm -f ${draft}; }; trap tidy EXIT; trap 'exit 143' TERM`,
    sh`tidy; mkdir -p ${WORK_DIR} ${directory}; cd ${WORK_DIR}; now=$(date +%s); image=$(${imageIn(manifestPath("etcd"))})`,
    etcdTools([`${PKI_DIR}/etcd`, WORK_DIR]),
    checkRoom,
    saveSnapshot(nodeIp),
    sh`cp -rL ${PKI_DIR} pki; cp ${POD_RECORD_FILE} ${POD_RECORD}`,
    copyEncryption,
    writeManifest(clusterId, nodeName),
    sh`tar -czf .archive ${MANIFEST} $files; gzip -t .archive; archive=${directory}/${stem}-$(date -u -d @$now +%Y%m%dT%H%M%SZ).tar.gz`,
    sh`mv -T .archive ${draft}; sync ${draft}; mv -T ${draft} "$archive"; sync ${directory}; echo "Saved $archive"`,
    !!backup.upload?.trim() && upload(backup.upload),
    // The new one stays even if the clock has gone back.
    sh`cd ${directory}; ls | grep -Ex ${`${stem.replaceAll(".", "\\.")}-[0-9]{8}T[0-9]{6}Z\\.tar\\.gz`} | grep -vxF "\${archive##*/}" | sort -r | tail -n +${keep} | xargs -r rm`,
    sh`touch ${SUCCESS_MARKER}`,
  ]);
}
