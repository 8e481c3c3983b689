// An adopted cluster may take etcd's and CoreDNS's images from repositories of its own, which only its control planes know.
import type { HostInputs } from "../config/host";
import { type Bag, entryOf, isBag, textAt } from "../config/values/objects";
import { causeOf } from "../errors";
import { type ImageSettings, WITHOUT_ETCD_AND_DNS } from "../os/images";
import { remoteOf } from "../runtime/access";
import { readJsonFile } from "../runtime/reads";
import { perRun } from "../runtime/run";
import type { Task } from "../runtime/task";
import { POD_RECORD_FILE } from "../stored/paths";
import { podRecordSchema } from "../stored/pod-record";

/** From the first control plane that answers, of those that the cluster had before this run. Unset if none does. */
function readInherited(task: Task, clusterName: string): Promise<Bag | undefined> {
  const reads = [...task.run.declared.hostsOf(clusterName).values()].flatMap(({ role, ssh, former }) =>
    role === "controlPlane" && former ? remoteOf({ task, ssh }, former.machine) : [],
  );
  return Promise.any(
    reads.map(async (remote) => {
      const failure = await remote.probe();
      const record = !failure && (await readJsonFile(remote, POD_RECORD_FILE, podRecordSchema));
      if (!record) throw remote.error("has no record of its static pods", failure && causeOf(failure));
      return record.inherited?.configuration ?? {};
    }),
  ).catch(() => undefined);
}

/** By the cluster's name. */
const inheritedConfigurations = perRun(() => new Map<string, Promise<Bag | undefined>>());

export async function imageSettingsOf(task: Task, { name, clusterName, cluster }: HostInputs): Promise<ImageSettings> {
  const known = inheritedConfigurations(task.run);
  const inherited = await entryOf(known, clusterName, () => readInherited(task, clusterName));
  // A miss is not kept, since the control planes' Hosts may not have been diffed yet.
  if (!inherited) known.delete(clusterName);
  // Until the adoption has recorded the repositories, kubeadm and the kubelet pull these two images by themselves.
  if (!inherited && cluster.adopt) return WITHOUT_ETCD_AND_DNS;
  const dns = isBag(inherited?.dns) ? inherited.dns : {};
  const { hasCoreDns = true, asked } = task.run.declared.hostsOf(clusterName).get(name) ?? {};
  return {
    dns: hasCoreDns ? dns : { disabled: true },
    isGuess: !inherited && !!asked?.restore,
    etcdRepository: textAt(inherited, ["etcd", "local", "imageRepository"]),
  };
}
