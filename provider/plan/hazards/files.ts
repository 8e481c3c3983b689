// Entries of `files` that overwrite what kubeadm, etcd, the kubelet or containerd keeps.
import type { UserFile } from "../../config/schema/node";
import { isUnknown, type MaybeUnknown } from "../../config/values/unknown";
import { found, type Hazard } from "./hazard";
import type { Setup } from "./setup";

interface Owned {
  path: RegExp;
  /** Worded to follow "overwrites". */
  what: string;
  /** The nodes on which the path is in use. */
  on: "all" | "controlPlanes" | "etcdMembers";
  /** Some users supply this file on purpose. */
  mayBeSupplied?: boolean;
}

const ETCD_DATA = /^\/var\/lib\/etcd(\/member(\/|$)|$)/;
const OWNED: Owned[] = [
  { path: ETCD_DATA, what: "etcd's data", on: "etcdMembers" },
  {
    path: /^\/etc\/kubernetes\/pki\/sa\.(key|pub)$/,
    what: "the key pair of every service account token",
    on: "controlPlanes",
  },
  {
    path: /^\/etc\/kubernetes\/pki\/etcd\/(server|peer|healthcheck-client)\.(crt|key)$/,
    what: "a certificate or key that kubeadm issues for etcd",
    on: "etcdMembers",
  },
  {
    path: /^\/etc\/kubernetes\/pki\/(apiserver(-kubelet-client|-etcd-client)?|front-proxy-(ca|client))\.(crt|key)$/,
    what: "a certificate or key that kubeadm issues for the API server",
    on: "controlPlanes",
  },
  {
    path: /^\/var\/lib\/kubelet\/pki\/kubelet-(client|server)-/,
    what: "a certificate that the kubelet renews",
    on: "all",
  },
  {
    path: /^\/var\/lib\/kubelet\/pki\/kubelet\.(crt|key)$/,
    what: "the serving certificate that the kubelet makes",
    on: "all",
    mayBeSupplied: true,
  },
  {
    path: /^\/var\/lib\/kubelet\/(instance-config\.yaml$|\w+_state$|pods\/|device-plugins\/kubelet)/,
    what: "the kubelet's own state",
    on: "all",
  },
  { path: /^\/var\/lib\/containerd\/io\.containerd\./, what: "containerd's images and containers", on: "all" },
  {
    path: /^\/(opt\/pulumi-kubeadm\/|etc\/systemd\/system\/(pulumi-kubeadm-[^/]*|kubelet\.service\.d\/20-pulumi-kubeadm\.conf)$)/,
    what: "a program or unit that pulumi-kubeadm installs",
    on: "all",
  },
];

function ownerOf(path: string, { controlPlane }: Setup): Owned | undefined {
  const isInUse = {
    all: true,
    controlPlanes: !!controlPlane,
    etcdMembers: !!controlPlane && !controlPlane.etcd.external,
  };
  return OWNED.find((owned) => isInUse[owned.on] && owned.path.test(path));
}

const entry = (path: string): string => `files[${JSON.stringify(path)}]`;
const contentOf = (file: MaybeUnknown<UserFile> | undefined): MaybeUnknown<string> | undefined =>
  isUnknown(file) ? file : file?.content;
const TAKING_OUT = "deletes the file, or brings back an older one";

export function fileHazards(setup: Setup): Hazard[] {
  return Object.keys(setup.files ?? {}).flatMap((path) => {
    const owned = ownerOf(path, setup);
    return found(
      owned && {
        problem: `${entry(path)} overwrites ${owned.what}.`,
        instead: "Give your file a path of its own.",
        wayOut: `If the node does not have this entry yet, leave it out. Otherwise do not take it out, which ${TAKING_OUT}: replace the node with one that lacks the entry.`,
        breaks: owned.mayBeSupplied ? [] : [path],
      },
    );
  });
}

/** A user who supplies a key may be rotating it, so new content is refused only for etcd's data. */
export function fileEditHazards(before: Setup, { files }: Setup, isSameMachine: boolean): Hazard[] {
  if (!files || !isSameMachine) return [];
  return Object.entries(before.files ?? {}).flatMap(([path, old]) => {
    const owned = ownerOf(path, before);
    if (!owned) return [];
    const content = contentOf(files[path]);
    return found(
      !files[path] && {
        problem: `Taking out ${entry(path)} ${TAKING_OUT}, and that path holds ${owned.what}.`,
        instead: "Put the entry back, and replace the node with one that lacks it.",
      },
      content !== undefined &&
        !isUnknown(content) &&
        content !== contentOf(old) && {
          problem: `${entry(path)} has new content, which replaces ${owned.what} on a running node.`,
          instead: "Put the old content back, unless the cluster already accepts the new.",
          breaks: ETCD_DATA.test(path) ? [`the content of ${path}`] : [],
        },
    );
  });
}
