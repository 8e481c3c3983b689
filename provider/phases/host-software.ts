// Installs and configures what a node needs. Only containerd may be restarted.
import { linkHostEtcd } from "../components/host-etcd";
import type { HostInputs } from "../config/host";
import { unique } from "../config/values/objects";
import { configureBoot } from "../os/boot";
import { installRuntime } from "../os/container-runtime";
import { checkPreinstalledContainerd, configureContainerd, configureRegistries, warnOfImports } from "../os/containerd";
import { openFirewall } from "../os/firewall";
import { type Images, listImages, pullImages } from "../os/images";
import { installAppArmorParser, installKernelModules, installOwnPackages, installPackages } from "../os/packages";
import { configureProxy } from "../os/proxy";
import { configureShellTools, installCrictl } from "../os/shell-tools";
import { installedKubelet, installKubernetes, installReleasesBetween, stageOwnPrograms } from "../os/software";
import { trustAuthorities } from "../os/trust";
import type { Effect } from "../plan/actions";
import { hasClaim } from "../plan/ownership";
import { endpointPrograms, neededPrograms } from "../plan/preflight";
import { upgradePath } from "../plan/upgrade";
import type { NodeHost } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { readMachine } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import { converge, convergeIndependent, driftOf, type Step, type Steps } from "../runtime/step";
import { isRunning } from "../scripts/systemd";
import { imageSettingsOf } from "./adopted-images";
import { inTurn, type TakeTurn } from "./containerd-restart";
import type { Inspection } from "./inspect-host";
import { installCleaner } from "./release";

type HostSteps = { trustAndProxy: Step[] } & Record<"packages" | "software", Steps> &
  Record<"firewall" | "boot" | "registries" | "containerd" | "pull", Step>;

/** Lists the images once, when they are first asked for. */
function imagesOf(remote: Remote, host: HostInputs): () => Promise<Images> {
  let listed: Images | undefined;
  return async () => (listed ??= await listImages(remote, host, await imageSettingsOf(remote.task, host)));
}

function stepsOf(
  remote: Remote,
  host: HostInputs,
  machine: Pick<Inspection, "record" | "arch" | "isMember">,
): HostSteps {
  const { record, arch, isMember } = machine;
  const { builtElsewhere } = record;
  const isPreinstalled = host.cluster.install.source === "preinstalled";
  const images = imagesOf(remote, host);
  return {
    trustAndProxy: [trustAuthorities(remote, host.cluster.install.trustedCAs), configureProxy(remote, host, record)],
    packages: [
      installPackages(remote, builtElsewhere ? ["curl", ...endpointPrograms(host)] : neededPrograms(host)),
      installOwnPackages(remote, host.packages),
      installAppArmorParser(remote, !isMember && !isPreinstalled),
    ],
    firewall: openFirewall(remote, host, record.nodeIp),
    boot: configureBoot(remote, builtElsewhere?.hasSwap ? { ...host, allowsSwap: true } : host),
    software: isPreinstalled ? [] : [installKubernetes(remote, host, arch), ...installRuntime(remote, host, machine)],
    registries: configureRegistries(remote, host.cluster.install),
    containerd: configureContainerd(
      remote,
      host.cluster,
      builtElsewhere ? undefined : async () => (await images()).pause,
    ),
    pull: pullImages(remote, host, images),
  };
}

export interface HostDrift {
  drift: string[];
  needs: Effect[];
}

async function settingsDrift({ trustAndProxy, boot, firewall, registries, containerd }: HostSteps): Promise<HostDrift> {
  const [restarting, others] = await together(
    driftOf([...trustAndProxy, containerd]),
    driftOf([boot, firewall, registries]),
  );
  return { drift: unique([...others, ...restarting]), needs: restarting.length > 0 ? ["containerd"] : [] };
}

/** Unless the node `mayRestart` a containerd that runs pods, returns the differences that would take that. */
export async function prepare(
  node: NodeHost & { mayRestart: boolean },
  host: HostInputs,
  inspection: Inspection,
  takeTurn: TakeTurn,
): Promise<string[]> {
  const { remote } = node;
  const { record, isMember } = inspection;
  const { trustAndProxy, packages, boot, firewall, software, registries, containerd, pull } = stepsOf(
    remote,
    host,
    inspection,
  );
  const isPreinstalled = host.cluster.install.source === "preinstalled";
  const runsPods = isMember && (await remote.test(isRunning("containerd")));
  const isHeld = runsPods && !node.mayRestart;
  const restarting = (step: Step): Step | false =>
    !isHeld && (isMember ? inTurn(node, host.role, takeTurn, step) : step);
  await convergeIndependent(remote, [
    installCleaner(remote, record),
    ...trustAndProxy.map(restarting),
    ...packages,
    !isPreinstalled && installKernelModules(remote),
    boot,
    configureShellTools(remote, host),
    registries,
    firewall,
    ...software,
    installCrictl(remote, host, inspection.arch),
    // A running node must have a new pause image before containerd is told of it, and may need a new login for that.
    runsPods && restarting(configureContainerd(remote, host.cluster)),
    runsPods && pull,
    restarting(containerd),
  ]);
  await together(
    isPreinstalled && !record.builtElsewhere && checkPreinstalledContainerd(remote),
    converge(remote, [pull]),
    warnOfImports(remote),
  );
  if (isMember && host.cluster.upgradeVia) await stageReleasesBetween(remote, host, inspection.arch);
  return isHeld ? driftOf([...trustAndProxy, containerd]) : [];
}

/** A release that cannot be had fails here, before the first step of the upgrade. */
async function stageReleasesBetween(remote: Remote, host: HostInputs, arch: string): Promise<void> {
  const running = await installedKubelet(remote);
  const between = upgradePath(running, host.cluster.version, host.cluster.upgradeVia).slice(0, -1);
  const pulls = between.map((version) => {
    const atVersion = { ...host, cluster: { ...host.cluster, version } };
    return host.role === "controlPlane" && pullImages(remote, atVersion, imagesOf(remote, atVersion));
  });
  await converge(remote, [installReleasesBetween(remote, host, arch, running), ...pulls]);
}

/** Does only what restarts nothing. Returns what else differs from the program. */
export async function prepareAdopted(remote: Remote, host: HostInputs, inspection: Inspection): Promise<HostDrift> {
  const steps = stepsOf(remote, host, inspection);
  const plain = stepsOf(remote, { ...host, hostAliases: {}, sysctls: {}, kernelModules: [] }, inspection);

  await converge(remote, [installCleaner(remote, inspection.record)]);
  if (steps.software.length > 0) await remote.run("stage its own programs", stageOwnPrograms(host));
  const runsHostEtcd = host.role === "controlPlane" && host.cluster.hasHostEtcd;
  await converge(remote, [
    !inspection.record.adoption?.previous && plain.boot,
    ...steps.software,
    runsHostEtcd && linkHostEtcd(remote),
  ]);
  const [missing, { drift, needs }] = [
    await driftOf([installOwnPackages(remote, host.packages)]),
    await settingsDrift(steps),
  ];
  return { drift: [...missing, ...drift], needs };
}

/** Undefined if the machine no longer has the claim. Images are left out: the kubelet removes unused ones. */
export async function hostDrift(remote: Remote, host: HostInputs, hostId: string): Promise<HostDrift | undefined> {
  const { record, membership } = await readMachine(remote);
  if (!hasClaim(record, hostId)) return undefined;
  const steps = stepsOf(remote, host, { record, arch: "", isMember: membership === "member" });
  const missing = await driftOf([...steps.packages, ...steps.software]);
  return missing.length > 0 ? { drift: missing, needs: [] } : settingsDrift(steps);
}
