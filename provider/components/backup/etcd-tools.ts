// etcd's own tools, run from its image, so that they always match it.
import { type Script, sh } from "../../scripts/script";

/** Defines `in_etcd_image` and `etcd_utility`, which see the folders in `mounts` at the same paths. Needs $image. */
export const etcdTools = (mounts: string[]): Script => sh`
  in_etcd_image() {
    ctr -n k8s.io run --rm --net-host ${mounts.flatMap((path) => ["--mount", `type=bind,src=${path},dst=${path},options=rbind:rw`])} "$image" "pulumi-kubeadm-$$-$(date +%s%N)" "$@" </dev/null
  }
  # Images of 3.5 may lack etcdutl, and from 3.6 etcdctl cannot do its work.
  etcd_utility() {
    if in_etcd_image etcdctl version | grep -q 'etcdctl version: 3\.5\.'; then in_etcd_image etcdctl "$@"; else in_etcd_image etcdutl "$@"; fi
  }`;
