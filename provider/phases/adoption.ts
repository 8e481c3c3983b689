// Notes what a running node has beyond the program, so that later changes keep it. Nothing restarts.
import { isDeepStrictEqual } from "node:util";
import { POD_NAMES } from "../config/values/components";
import { byName, type Flags, withoutNamesOf } from "../config/values/flags";
import { surplus, underlay, unnamed } from "../config/inheritance";
import { asJson, omit } from "../config/values/objects";
import { pinningOf } from "../config/pinning";
import { PROBE_TYPES } from "../config/probes";
import { overridesOf, ownDifferences } from "../config/render/pod-overrides";
import { certificateNames } from "../config/render/kubeadm";
import type { Inheritance } from "../config/render/control-plane-spec";
import { containerOf, flagsIn, revisionOf } from "../config/render/static-pod";
import { execWordsIn } from "../config/render/units";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { RERUN } from "../errors";
import { changedPaths } from "../plan/changes";
import { adoptionPatch } from "../plan/metadata";
import type { ConfigMap } from "../plan/objects";
import { gather, writeFile } from "../runtime/reads";
import { lines, sh } from "../scripts/script";
import { adoptFiles } from "../components/user-files";
import { keepKubeletConfig, KUBELET_CONFIG, readConfig } from "../components/kubelet-config";
import {
  type Carried,
  manifestPath,
  podRecordFile,
  readPods,
  controlPlaneSpecOf,
  renderPods,
} from "../components/static-pod-rendering";
import { untoleratedDrift } from "../components/static-pods";
import { storedConfiguration } from "../components/kubeadm-config";
import { kubeadmPath } from "../clients/kubeadm";
import { namesIn, servedCertificate } from "../components/api-certificate";
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { addGuard, DROP_IN, enableKubelet, inheritanceFile, PINNING_FILE, wiredCommand } from "../components/kubelet";
import { exemptNewcomer } from "./maintenance";
import { rememberUid } from "../components/node-object";
import { begin, converge } from "../runtime/step";
import { keepBackup } from "./installed-settings";

const WIRING_FLAGS = ["--config", "--kubeconfig", "--bootstrap-kubeconfig", "--pod-infra-container-image"];

async function adoptPods(context: MemberContext<ClusterForControlPlane>, differingFiles: string[]): Promise<void> {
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
  const deviations = plain.pods.map(({ component, base, live: found }) => {
    const isUsable =
      found &&
      PROBE_TYPES.every((type) => containerOf(found)[`${type}Probe`]?.httpGet ?? !containerOf(found)[`${type}Probe`]);
    if (isUsable) return [component, overridesOf(found, base)] as const;
    const because = `${manifestPath(component)} is missing, or has a probe that does not use HTTP`;
    throw remote.error(`cannot adopt its ${POD_NAMES[component]}`, because, `Put back kubeadm's, ${RERUN}`);
  });
  const { pods, record } = await render({
    live,
    inherited: { configuration, deviations: Object.fromEntries(deviations) },
  });
  const excuses = pods.map(({ component, pod, live: found }) => {
    const wishes = spec.wishes[component]!;
    const hasSameFiles = !wishes.mounts.some((path) => differingFiles.includes(path));
    const differences = ownDifferences(component, wishes, [pod, found!], hasSameFiles);
    return [component, { wishes, revision: revisionOf(found), differences }] as const;
  });
  const inherited: Inheritance = {
    ...record.inherited!,
    excuses: Object.fromEntries(excuses),
    names: namesIn(certificate).filter((name) => !certificateNames(cluster).includes(name)),
  };
  if (pods.every((pod) => untoleratedDrift(pod, { ...record, inherited }).length === 0))
    inherited.adoptedWith = spec.configuration;
  await remote.run("adopt its static pods", writeFile(podRecordFile({ ...record, inherited })));
}

/** Returns how the running kubelet differs from the program. */
async function adoptKubelet({ remote, api, settings }: MemberContext): Promise<string[]> {
  const { kubelet, kubeletExtraArgs } = settings;
  const [seen, shared] = await Promise.all([
    gather(remote, {
      config: sh`cat ${KUBELET_CONFIG}`,
      command: sh`tr '\0' '\036' </proc/"$(systemctl show kubelet -p MainPID --value)"/cmdline`,
      dropIn: sh`cat ${DROP_IN}`,
      unit: sh`systemctl cat kubelet`,
    }),
    api.get<ConfigMap>("/api/v1/namespaces/kube-system/configmaps/kubelet-config"),
  ]);
  const live = omit(readConfig(seen.config), ["apiVersion", "kind"]);
  const running = byName(flagsIn(seen.command.split("\u001e").slice(1, -1)));
  const differs = ([name, flags]: [string, Flags]): boolean =>
    !isDeepStrictEqual(running.get(name)?.slice(-flags.length) ?? [`!${name}`], flags);
  const differingFlags = [...byName(kubeletExtraArgs)].filter(differs);
  const differences = [
    ...changedPaths(live, underlay(live, kubelet)).map((path) => `the kubelet's ${path} differs`),
    ...differingFlags.map(([name]) => `the kubelet's --${name} differs`),
  ];
  // Its next restart replaces a command that is not wired for kubeadm.
  const atRisk = wiredCommand(seen.unit)
    ? execWordsIn(seen.dropIn)
    : withoutNamesOf([...running.values()].flat(), WIRING_FLAGS);
  const inherited = {
    settings: unnamed(surplus(live, readConfig(shared?.data.kubelet ?? "")), kubelet),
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
      // Without this file, its next restart comes with a drain.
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

/** Returns differences from the program that only it can name. */
export async function adoptMember(context: MemberContext): Promise<string[]> {
  const { remote, api, machine, role, settings } = context;
  await begin(remote, "adopt");
  const differingFiles = await adoptFiles(context);
  if (isControlPlane(context)) {
    await adoptPods(context, differingFiles);
    await keepBackup(remote, context.cluster.backup);
  }
  const differences = await adoptKubelet(context);
  await api.changeNode(machine.identity.nodeName, (node) =>
    adoptionPatch(node, role, machine.identity.token, settings),
  );
  await converge(remote, [enableKubelet(context), rememberUid(context)]);
  await remote.run("adopt", lines([addGuard, exemptNewcomer(context)]));
  return differences;
}
