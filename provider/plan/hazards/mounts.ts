// Flags that name a path which their static pod cannot see.
import { posix } from "node:path";
import type { Volume } from "../../config/schema/component";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../../config/values/components";
import { flagName, type Flags, setFlags, valuesOf } from "../../config/values/flags";
import { unique } from "../../config/values/objects";
import { hasUnknown, isUnknown } from "../../config/values/unknown";
import { ETCD_DATA_DIR, PKI_DIR } from "../../stored/paths";
import { found, type Hazard } from "./hazard";
import { flagIn, isWithin, listOf, type Setup } from "./setup";

type Mount = Pick<Volume, "mountPath" | "readOnly">;

const readOnly = (...paths: string[]): Mount[] => paths.map((mountPath) => ({ mountPath, readOnly: true }));
const CERTIFICATES = readOnly(
  ...[PKI_DIR, "/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/pki/tls/certs"],
  ...["/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates"],
);
const KUBEADM_MOUNTS: Record<PodComponent, Mount[]> = {
  apiServer: CERTIFICATES,
  controllerManager: [...CERTIFICATES, ...readOnly("/etc/kubernetes/controller-manager.conf")],
  scheduler: readOnly("/etc/kubernetes/scheduler.conf"),
  etcd: [{ mountPath: `${PKI_DIR}/etcd` }],
};

const READS = /(^|-)(file|config|kubeconfig|manifest|certificate-authority|filepath-\w+|sni-cert-key)$/;
const WRITES = /^(audit-log-path|log-outputs)$/;
/** Values that stand for a stream, or for nothing. */
const NO_FILE = /^(-|default|stdout|stderr|systemd\/journal|\/dev\/.*|)$/;

function pathsIn(flags: Flags, name: string): string[] {
  if (name === "log-outputs") return listOf(flags, name);
  const values = valuesOf(flags, name);
  return name === "tls-sni-cert-key" ? values.flatMap((value) => value.replace(/:.*/s, "").split(",")) : values;
}

/** The pod's mounts, or undefined while a preview does not know them all. */
function mountsOf(component: PodComponent, { controlPlane, files }: Setup): Mount[] | undefined {
  const volumes = controlPlane?.[component]?.extraVolumes ?? [];
  const entries = Object.entries(files ?? {});
  if (!files || hasUnknown(volumes) || entries.some(([, file]) => isUnknown(file) || hasUnknown(file.mountInto)))
    return undefined;
  const mounted = entries
    .filter(([, file]) => !isUnknown(file) && file.mountInto?.includes(component))
    .map(([path]) => path);
  const data = component === "etcd" ? [{ mountPath: controlPlane?.etcd.dataDir ?? ETCD_DATA_DIR }] : [];
  return [...volumes, ...data, ...KUBEADM_MOUNTS[component], ...readOnly(...mounted)];
}

/** The innermost mount decides. */
const mountAt = (mounts: Mount[], path: string): Mount | undefined =>
  mounts
    .filter(({ mountPath }) => isWithin(posix.join("/", path), mountPath))
    .sort((a, b) => b.mountPath.length - a.mountPath.length)[0];

function hazardsOf(component: PodComponent, flags: Flags, mounts: Mount[]): Hazard[] {
  const volumes = `${component}.extraVolumes`;
  const pod = POD_NAMES[component];
  return unique(setFlags(flags).map(flagName)).flatMap((name) => {
    const places = pathsIn(flags, name)
      .filter((path) => !NO_FILE.test(path))
      .map((path) => mountAt(mounts, path));
    return found(
      name !== "runtime-config" &&
        READS.test(name) &&
        places.includes(undefined) && {
          problem: `${flagIn(component, name)} names a file that the program does not mount into ${pod}, which cannot start without it.`,
          instead: `On every control plane, give the file an entry in files with mountInto: ["${component}"], or mount its folder with ${volumes}.`,
        },
      WRITES.test(name) &&
        places.some((mount) => !mount || mount.readOnly) && {
          problem: `${flagIn(component, name)} is on no writable volume of ${pod}, so the log cannot be written, or is lost at each restart.`,
          instead: `Mount its folder with ${volumes}, or ${component === "etcd" ? "log to stderr" : 'give "-" for standard output'}.`,
        },
    );
  });
}

/** These hazards only warn, since an adopted pod may have volumes that the Pulumi program does not list. */
export function mountHazards(setup: Setup): Hazard[] {
  return POD_COMPONENTS.flatMap((component) => {
    const flags = setup.flags[component];
    const mounts = flags && mountsOf(component, setup);
    return mounts ? hazardsOf(component, flags, mounts) : [];
  });
}
