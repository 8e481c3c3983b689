// The settings behind `profile: "cis"`. plan/hazards/cis.ts names the controls that an override of them breaks.
import { ENCRYPTION_FLAG } from "./flag-rules";
import { type Layer, layerOf } from "./layers";
import { ADMISSION_FILE, ADMISSION_FLAG, admissionFile } from "./pod-security";
import type { ClusterArgs } from "./schema/cluster";
import type { Volume } from "./schema/component";
import { areKnownFlags, byName, setFlags } from "./values/flags";
import { hasUnknown, isUnknown, UNKNOWN } from "./values/unknown";

const AUDIT_DIR = "/var/log/kubernetes/audit";
export const AUDIT_POLICY_FILE = "/etc/kubernetes/cis/audit-policy.yaml";
const NO_PROFILING = "--profiling=false";

/** Bodies are logged only for changes to RBAC, since any other object may hold a secret. */
const AUDIT_POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitStages: ["RequestReceived"],
  rules: [
    { level: "None", nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", "/version"] },
    { level: "None", verbs: ["get", "update"], resources: [{ group: "coordination.k8s.io", resources: ["leases"] }] },
    {
      level: "Request",
      verbs: ["create", "update", "patch", "delete"],
      resources: [{ group: "rbac.authorization.k8s.io" }],
    },
    { level: "Metadata" },
  ],
};

export function hasOwnEncryption({ apiServer }: Pick<ClusterArgs, "apiServer">): boolean {
  const flags = apiServer?.extraArgs;
  return areKnownFlags(flags) && byName(setFlags(flags)).has(ENCRYPTION_FLAG);
}

const cis = (given: ClusterArgs): ClusterArgs => ({
  apiServer: {
    extraArgs: [
      NO_PROFILING,
      `--audit-policy-file=${AUDIT_POLICY_FILE}`,
      `--audit-log-path=${AUDIT_DIR}/audit.log`,
      "--audit-log-maxage=30",
      "--audit-log-maxbackup=10",
      "--audit-log-maxsize=100",
      `--${ADMISSION_FLAG}=${ADMISSION_FILE}`,
      "--service-account-extend-token-expiration=false",
    ],
  },
  controllerManager: { extraArgs: [NO_PROFILING] },
  scheduler: { extraArgs: [NO_PROFILING] },
  controlPlane: {
    files: {
      [AUDIT_POLICY_FILE]: { content: JSON.stringify(AUDIT_POLICY, null, 2), mountInto: ["apiServer"] },
      [ADMISSION_FILE]: admissionFile(given),
    },
  },
  certificates: { kubeletServing: true },
  encryptSecrets: hasOwnEncryption(given) ? undefined : true,
});

/** The layer of the profile that `given` names, if any. `given` are all other layers, merged. */
export function profileLayers(given: ClusterArgs): Layer<ClusterArgs>[] {
  if (!given.profile) return [];
  const settings = cis(given);
  return [layerOf<ClusterArgs>("profile", isUnknown(given.profile) ? UNKNOWN : settings, Object.keys(settings))];
}

/** The audit log's volume cannot be in the layer, since the user's own list of volumes would replace it. */
export function withAuditVolume<Settings extends ClusterArgs>(settings: Settings): Settings {
  const { extraArgs, extraVolumes = [] } = settings.apiServer ?? {};
  const isNeeded =
    settings.profile === "cis" &&
    areKnownFlags(extraArgs) &&
    extraArgs.some((flag) => flag.startsWith(`--audit-log-path=${AUDIT_DIR}/`)) &&
    !hasUnknown(extraVolumes) &&
    !extraVolumes.some(({ mountPath }) => `${AUDIT_DIR}/`.startsWith(`${mountPath}/`));
  if (!isNeeded) return settings;
  const volume: Volume = {
    name: "cis-audit-log",
    hostPath: AUDIT_DIR,
    mountPath: AUDIT_DIR,
    pathType: "DirectoryOrCreate",
  };
  return { ...settings, apiServer: { ...settings.apiServer, extraVolumes: [...extraVolumes, volume] } };
}
