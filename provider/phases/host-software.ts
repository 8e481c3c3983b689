// Installs and configures what a node needs. Only containerd may be restarted.
import type { HostSettings } from "../config/host";
import { configureBoot } from "../os/boot";
import { checkPreinstalledContainerd, configureContainerd, configureRegistries, warnOfImports } from "../os/containerd";
import { type Images, listImages, pullImages } from "../os/images";
import { installKernelModules, installPackages } from "../os/packages";
import { configureProxy } from "../os/proxy";
import { installKubernetes, installRuntime, stageOwnPrograms } from "../os/software";
import { trustAuthorities } from "../os/trust";
import { hasClaim } from "../plan/ownership";
import { neededPrograms } from "../plan/preflight";
import type { NodeHost } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { readMachine } from "../runtime/machine-record";
import type { Remote } from "../runtime/remote";
import { converge, convergeIndependent, driftOf, type Step, type Steps } from "../runtime/step";
import { isRunning } from "../scripts/systemd";
import type { MachineRecord } from "../stored/machine-record";
import { inTurn, type TakeTurn } from "./containerd-restart";
import type { Inspection } from "./inspect-host";

type HostSteps = { trustAndProxy: Step[]; software: Steps } & Record<
  "packages" | "boot" | "registries" | "containerd" | "pull",
  Step
>;

function stepsOf(remote: Remote, host: HostSettings, record: MachineRecord, arch: string): HostSteps {
  const { builtElsewhere } = record;
  const isPreinstalled = host.cluster.install.source === "preinstalled";
  let listed: Images | undefined;
  const images = async (): Promise<Images> => (listed ??= await listImages(remote, host));
  return {
    trustAndProxy: [trustAuthorities(remote, host.cluster.install.trustedCAs), configureProxy(remote, host, record)],
    packages: installPackages(remote, builtElsewhere ? ["curl"] : neededPrograms(host)),
    boot: configureBoot(remote, builtElsewhere?.hasSwap ? { ...host, allowsSwap: true } : host),
    software: isPreinstalled
      ? []
      : [installKubernetes(remote, host, arch), ...(builtElsewhere ? [] : installRuntime(remote, host, arch))],
    registries: configureRegistries(remote, host.cluster.install),
    containerd: configureContainerd(
      remote,
      host.cluster,
      builtElsewhere ? undefined : async () => (await images()).pause,
    ),
    pull: pullImages(remote, host, images),
  };
}

const settingsDrift = ({ trustAndProxy, boot, registries, containerd }: HostSteps): Promise<string[]> =>
  driftOf([...trustAndProxy, boot, registries, containerd]);

export async function prepare(
  node: NodeHost,
  host: HostSettings,
  { record, arch, isMember }: Inspection,
  takeTurn: TakeTurn,
): Promise<void> {
  const { remote } = node;
  const { trustAndProxy, packages, boot, software, registries, containerd, pull } = stepsOf(remote, host, record, arch);
  const isPreinstalled = host.cluster.install.source === "preinstalled";
  const runsPods = isMember && (await remote.test(isRunning("containerd")));
  const restarting = (step: Step): Step => (isMember ? inTurn(node, host.role, takeTurn, step) : step);
  await convergeIndependent(remote, [
    ...trustAndProxy.map(restarting),
    packages,
    !isPreinstalled && installKernelModules(remote),
    boot,
    ...software,
    registries,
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
}

/** Does only what restarts nothing. Returns what else differs from the program. */
export async function prepareAdopted(
  remote: Remote,
  host: HostSettings,
  { record, arch }: Inspection,
): Promise<string[]> {
  const steps = stepsOf(remote, host, record, arch);
  const plain = stepsOf(remote, { ...host, hostAliases: {} }, record, arch);

  if (steps.software.length > 0) await remote.run("stage its own programs", stageOwnPrograms(host));
  await converge(remote, [!record.adoption?.previous && plain.boot, ...steps.software]);
  return settingsDrift(steps);
}

/** Undefined if the machine no longer has the claim. Images are left out: the kubelet removes unused ones. */
export async function hostDrift(remote: Remote, host: HostSettings, hostId: string): Promise<string[] | undefined> {
  const { record } = await readMachine(remote);
  if (!hasClaim(record, hostId)) return undefined;
  const steps = stepsOf(remote, host, record, "");
  const missing = await driftOf([steps.packages, ...steps.software]);
  return missing.length > 0 ? missing : settingsDrift(steps);
}
