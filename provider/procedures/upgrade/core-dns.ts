// kubeadm's upgrade writes CoreDNS's objects anew, and refuses a Corefile or an image that it does not know. So it gets only a CoreDNS
// that nobody has changed. Any other keeps all but its image.
import gt from "semver/functions/gt";
import valid from "semver/functions/valid";
import { kubeadmPath, withConfiguration } from "../../clients/kubeadm";
import type { Api } from "../../clients/kubernetes";
import { tagOf } from "../../components/addon-images";
import {
  COREDNS,
  deploymentSchema,
  DNS_OBJECTS,
  hasForeignDns,
  KUBEADM_COREFILE,
  rollOutFailure,
} from "../../components/core-dns";
import { storedConfiguration } from "../../components/kubeadm-config";
import { imagesConfiguration } from "../../config/render/kubeadm";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import { pick, textAt, valueAt } from "../../config/values/objects";
import { type DnsDeployment, isCustomized } from "../../plan/core-dns";
import { configMapSchema, metadataSchema } from "../../plan/objects";
import { onEach } from "../../runtime/concurrency";
import { writeFile } from "../../scripts/files";
import { type Script, sh } from "../../scripts/script";
import { PATCHES_DIR } from "../../stored/paths";

export async function customizedDns(api: Api): Promise<DnsDeployment | undefined> {
  const live = await api.get(COREDNS, deploymentSchema);
  const objects = live ? await onEach(DNS_OBJECTS, (path) => api.get(path, metadataSchema)) : [];
  return objects.some((one) => one && isCustomized(one)) ? live : undefined;
}

const PATCH_FILE = `${PATCHES_DIR}/corednsdeployment+json.json`;
export const removeDnsPatch = sh`rm -f ${PATCH_FILE}`;

/** For a kubeadm that cannot skip CoreDNS. Its patch keeps the Deployment, and `restore` brings the ConfigMap's content back. */
export async function keepingDns(
  api: Api,
  { metadata, spec }: DnsDeployment,
): Promise<{ writePatch: Script; restore: () => Promise<unknown> }> {
  const operations = [
    { op: "add", path: "/metadata/annotations", value: metadata.annotations ?? {} },
    { op: "add", path: "/spec", value: spec },
  ];
  const stored = await api.get(KUBEADM_COREFILE, configMapSchema);
  const body = stored ? pick(stored, ["data", "binaryData"]) : {};
  return {
    writePatch: writeFile({ path: PATCH_FILE, content: JSON.stringify(operations) }),
    restore: () => api.request({ method: "PATCH", path: KUBEADM_COREFILE, body, expects: [404] }),
  };
}

async function setImage(api: Api, { spec }: DnsDeployment, image: string | undefined): Promise<void> {
  const containers = spec.template.spec?.containers.map((one, index) => (index === 0 ? { ...one, image } : one));
  await api.request({ method: "PATCH", path: COREDNS, body: { spec: { template: { spec: { containers } } } } });
}

/** An image that is newer than kubeadm's, or that has no version for a tag, is someone's choice, and stays. */
export async function upgradeCustomizedDns({
  api,
  cluster,
}: {
  api: Api;
  cluster: ClusterForControlPlane;
}): Promise<void> {
  const live = await customizedDns(api);
  const stored = live && (await storedConfiguration(api));
  if (!live || valueAt(stored, ["dns", "disabled"]) || (await hasForeignDns(api))) return;
  const { remote } = await api.readyControlPlane();
  const configuration = imagesConfiguration(cluster.version, {
    imageRepository: textAt(stored, ["imageRepository"]),
    dns: stored?.dns,
  });
  const listed = await remote.run(
    "list the images of Kubernetes",
    withConfiguration([configuration], kubeadmPath(cluster), "config", "images", "list"),
  );
  const [running, wanted] = [live.spec.template.spec?.containers[0]?.image, /^.*\/coredns:.*/m.exec(listed)?.[0]];
  const [from, to] = [running, wanted].map((image) => valid(tagOf(image)));
  if (running === wanted || !from || !to || gt(from, to)) return;
  await setImage(api, live, wanted);
  const failure = live.status.availableReplicas ? await rollOutFailure(api) : undefined;
  if (!failure) return;
  await setImage(api, live, running);
  await api.task.warn(
    `${api.controlPlanes.label}: CoreDNS stays at ${running}, since ${wanted} does not start with its settings: ${failure}\nCorrect those, and give the Deployment that image.`,
  );
}
