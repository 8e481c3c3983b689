// The settings behind `podSecurity`, which `profile` has too.
import type { Layer } from "./layers";
import type { ClusterArgs } from "./schema/cluster";
import type { UserFile } from "./schema/node";
import { unique } from "./values/objects";
import { hasUnknown, UNKNOWN } from "./values/unknown";

export const ADMISSION_FLAG = "admission-control-config-file";
export const ADMISSION_FILE = "/etc/kubernetes/cis/admission.yaml";

export function admissionFile({ profile, podSecurity }: ClusterArgs): UserFile {
  if (hasUnknown([profile, podSecurity])) return { content: UNKNOWN, mountInto: ["apiServer"] };
  const enforce = podSecurity?.enforce ?? (profile ? "baseline" : "privileged");
  const warn = podSecurity?.warn ?? (profile ? "restricted" : enforce);
  const configuration = {
    apiVersion: "pod-security.admission.config.k8s.io/v1",
    kind: "PodSecurityConfiguration",
    defaults: { enforce, warn, audit: warn },
    exemptions: { namespaces: unique(["kube-system", ...(podSecurity?.exemptNamespaces ?? []).toSorted()]) },
  };
  const admission = {
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "AdmissionConfiguration",
    plugins: [{ name: "PodSecurity", configuration }],
  };
  return { content: JSON.stringify(admission, null, 2), mountInto: ["apiServer"] };
}

export function podSecurityLayers(given: ClusterArgs): Layer<ClusterArgs>[] {
  if (!given.podSecurity) return [];
  const apiServer = { extraArgs: [`--${ADMISSION_FLAG}=${ADMISSION_FILE}`] };
  return [
    { name: "podSecurity", value: { apiServer, controlPlane: { files: { [ADMISSION_FILE]: admissionFile(given) } } } },
  ];
}
