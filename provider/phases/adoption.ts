// Records the settings that a running node has beyond the program, so that later changes keep them. Nothing restarts.
import { isDeepStrictEqual } from "node:util";
import { kubeadmPath } from "../clients/kubeadm";
import type { MemberContext } from "../clients/node-context";
import { namesIn, servedCertificate } from "../components/api-certificate";
import { storedConfiguration } from "../components/kubeadm-config";
import { inheritanceFile, kubeletFlagsIn, printKubeletCommand, wiredCommand } from "../components/kubelet";
import { keepKubeletConfig } from "../components/kubelet-config";
import { editSharedKubeletConfig, readSharedKubeletConfig } from "../components/shared-kubelet-config";
import { type Carried, manifestPath, podRecordFile, readPods, renderPods } from "../components/static-pod-rendering";
import { untoleratedDrift } from "../components/static-pods";
import { surplus, underlay, unnamed } from "../config/inheritance";
import { pinningOf } from "../config/pinning";
import { PROBE_TYPES } from "../config/probes";
import { certificateNames } from "../config/render/kubeadm";
import { overridesOf, ownDifferences } from "../config/render/pod-overrides";
import { controlPlaneSpecOf } from "../config/render/pod-settings";
import { containerOf, revisionOf } from "../config/render/static-pod";
import { execWordsIn } from "../config/render/units";
import { readConfig } from "../config/render/yaml";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { POD_NAMES } from "../config/values/components";
import { byName, type Flags, valueOf, withoutNamesOf } from "../config/values/flags";
import { asJson, omit } from "../config/values/objects";
import { causeOf, RERUN } from "../errors";
import { changedPaths } from "../plan/changes";
import { KUBESPRAY } from "../plan/kubespray";
import { hasClaim, withAdoptionEnded } from "../plan/ownership";
import type { NodeHost } from "../runtime/access";
import { readMachine, writeRecord } from "../runtime/machine-record";
import { gather, readIfExists } from "../runtime/reads";
import { writeFile } from "../scripts/files";
import { lines, sh } from "../scripts/script";
import { DROP_IN, KUBELET_CONFIG, PINNING_FILE, PKI_DIR } from "../stored/paths";
import type { Inheritance } from "../stored/pod-record";

const WIRING_FLAGS = ["--config", "--kubeconfig", "--bootstrap-kubeconfig", "--pod-infra-container-image"];

export async function adoptPods(
  context: MemberContext<ClusterForControlPlane>,
  differingFiles: string[],
): Promise<void> {
  const { remote, api, cluster, machine } = context;
  const spec = asJson(controlPlaneSpecOf(context));
  const [{ live }, configuration, certificate] = await Promise.all([
    readPods(remote),
    storedConfiguration(api),
    servedCertificate(remote),
  ]);
  const render = (carried: Carried): ReturnType<typeof renderPods> =>
    renderPods(remote, kubeadmPath(cluster), machine.identity, spec, carried);

  const plain = await render({ live, inherited: { configuration } });
  const podOverrides = plain.pods.map(({ component, base, live: found }) => {
    const isUsable =
      found &&
      PROBE_TYPES.every((type) => containerOf(found)[`${type}Probe`]?.httpGet ?? !containerOf(found)[`${type}Probe`]);
    if (isUsable) return [component, overridesOf(found, base)] as const;
    const because = `${manifestPath(component)} is missing, or has a probe that does not use HTTP`;
    throw remote.error(`cannot adopt its ${POD_NAMES[component]}`, because, `Put back kubeadm's, ${RERUN}`);
  });
  const { pods, record } = await render({
    live,
    inherited: { configuration, podOverrides: Object.fromEntries(podOverrides) },
  });
  const toleratedDrift = pods.map(({ component, pod, live: found }) => {
    const podSettings = spec.podSettings[component]!;
    const hasSameFiles = !podSettings.mounts.some((path) => differingFiles.includes(path));
    const differences = ownDifferences(component, podSettings, [pod, found!], hasSameFiles);
    return [component, { podSettings, revision: revisionOf(found), differences }] as const;
  });
  const inherited: Inheritance = {
    ...record.inherited!,
    toleratedDrift: Object.fromEntries(toleratedDrift),
    names: namesIn(certificate).filter((name) => !certificateNames(cluster).includes(name)),
  };
  if (pods.every((pod) => untoleratedDrift(pod, { ...record, inherited }).length === 0))
    inherited.adoptedWith = spec.configuration;
  await remote.run("adopt its static pods", writeFile(podRecordFile({ ...record, inherited })));
}

/** Returns how the running kubelet differs from the program. */
export async function adoptKubelet({ remote, api, settings }: MemberContext): Promise<string[]> {
  const { kubelet, kubeletExtraArgs } = settings;
  const [seen, shared] = await Promise.all([
    gather(remote, {
      command: printKubeletCommand,
      dropIn: sh`cat ${DROP_IN}`,
      unit: sh`systemctl cat kubelet`,
    }),
    readSharedKubeletConfig(api),
  ]);
  const running = byName(kubeletFlagsIn(seen.command));
  // Kubespray's kubelet reads a file of its own, and not the one that kubeadm has written.
  const config = await readIfExists(remote, valueOf(running.get("config"), "config") ?? KUBELET_CONFIG);
  const live = omit(readConfig(config ?? ""), ["apiVersion", "kind"]);
  const differs = ([name, flags]: [string, Flags]): boolean =>
    !isDeepStrictEqual(running.get(name)?.slice(-flags.length) ?? [`!${name}`], flags);
  const differingFlags = [...byName(kubeletExtraArgs)].filter(differs);
  const differences = [
    ...changedPaths(live, underlay(live, kubelet)).map((path) => `the kubelet's ${path} differs`),
    ...differingFlags.map(([name]) => `the kubelet's --${name} differs`),
  ];
  // The kubelet's next restart replaces a command that lacks kubeadm's flags, so that command's own flags must be kept.
  const atRisk = wiredCommand(seen.unit)
    ? execWordsIn(seen.dropIn)
    : withoutNamesOf([...running.values()].flat(), WIRING_FLAGS);
  const inherited = {
    settings: unnamed(surplus(live, readConfig(shared)), kubelet),
    flags: withoutNamesOf(atRisk, kubeletExtraArgs),
  };
  const repins =
    pinningOf(live) !==
    pinningOf(
      underlay(live, kubelet),
      differingFlags.flatMap(([, flags]) => flags),
    );
  const pinning = pinningOf(underlay(inherited.settings, kubelet), [...inherited.flags, ...kubeletExtraArgs]);
  await remote.run(
    "adopt its kubelet",
    lines([
      keepKubeletConfig,
      // Without this file, the kubelet's next restart drains the node first.
      repins ? sh`rm -f ${PINNING_FILE}` : writeFile({ path: PINNING_FILE, content: pinning }),
      writeFile(
        inheritanceFile({
          ...inherited,
          adoptedWith: differences.length > 0 ? undefined : [kubelet, kubeletExtraArgs],
        }),
      ),
    ]),
  );
  return differences;
}

/** A node that we add has its CA only in kubeadm's usual folder. Kubespray's nodes have it in both. */
export const useUsualPkiDir = ({ api }: MemberContext): Promise<void> =>
  editSharedKubeletConfig(api, (yaml) => yaml.replaceAll(`${KUBESPRAY.certificatesDir}/`, `${PKI_DIR}/`));

export async function checkCanFinish({ remote }: NodeHost): Promise<void> {
  const failure = await remote.probe();
  if (failure)
    throw remote.error(
      "cannot finish its adoption",
      causeOf(failure),
      `Bring it back, or take it out of the program, ${RERUN}`,
    );
}

/** From here on, the machine is changed and reset like any other. */
export const endAdoption = ({ remote, machine }: NodeHost): Promise<void> =>
  remote.exclusively(async () => {
    const { record } = await readMachine(remote);
    if (hasClaim(record, machine.hostId) && record.adoption)
      await writeRecord(remote, { ...withAdoptionEnded(record), adoptedFrom: record.adoption });
  });
