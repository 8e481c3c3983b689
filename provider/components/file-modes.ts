// The owners and modes of files that `profile: "cis"` asks for. Taking the profile away leaves them as they are.
import { KUBELET_CONF } from "../clients/kubelet-api";
import { hasEtcdMember, type MemberContext } from "../clients/node-context";
import { POD_COMPONENTS } from "../config/values/components";
import { managed } from "../runtime/managed";
import type { Step } from "../runtime/step";
import { lines, type Script, sh, using } from "../scripts/script";
import { CONTROL_PLANE_KUBECONFIGS, KUBELET_CONFIG, PKI_DIR } from "../stored/paths";
import { manifestPath } from "./static-pod-rendering";

/** Prints the paths that only root may read, one to a line. The program's own `files` have the modes that it gives them. */
const privateFilesBut = (
  own: string[],
): Script => sh`{ systemctl show kubelet -p FragmentPath -p DropInPaths --value | tr ' ' '\n'
  printf '%s\n' ${KUBELET_CONFIG} ${CONTROL_PLANE_KUBECONFIGS} ${KUBELET_CONF} ${POD_COMPONENTS.map(manifestPath)} ${PKI_DIR}/*.key ${PKI_DIR}/etcd/*.key
  } | grep -vxF ${own.join("\n")} | while read -r path; do [ ! -f "$path" ] || printf '%s\n' "$path"; done`;

export function tightenFileModes(context: MemberContext): Step | false {
  const { remote, cluster } = context;
  const ofEtcd = (script: Script): Script => using("folders", sh`dir=$(etcd_data_dir); ${script}`);
  const printPrivateFiles = privateFilesBut(Object.keys(context.settings.files));
  const runsEtcd = hasEtcdMember(context);
  return (
    cluster.profile === "cis" &&
    managed(remote, {
      name: "tighten file modes",
      files: [],
      checks: {
        "a file of the kubelet or the control plane is not root's alone": sh`! ${printPrivateFiles} | xargs stat -Lc %u:%g:%a | grep -vx '0:0:[46]00'`,
        ...(runsEtcd && {
          "etcd's folder is not the user etcd's alone": ofEtcd(sh`[ "$(stat -Lc %U:%G:%a "$dir")" = etcd:etcd:700 ]`),
        }),
      },
      activate: lines([
        sh`${printPrivateFiles} | while read -r path; do chown 0:0 "$path"; chmod go=,u-x "$path"; done`,
        runsEtcd &&
          ofEtcd(sh`getent group etcd >/dev/null || groupadd -r etcd
            getent passwd etcd >/dev/null || useradd -r -M -g etcd -d /nonexistent -s /usr/sbin/nologin etcd
            chown etcd:etcd "$dir"; chmod 700 "$dir"`),
      ]),
    })
  );
}
