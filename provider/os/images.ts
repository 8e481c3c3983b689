// Lists and pulls the Kubernetes images that a node needs.
import { kubeadmPath } from "../clients/kubeadm";
import { EMULATING_PODS, withTag } from "../config/emulation";
import type { HostSettings } from "../config/host";
import { REGISTRY_HOSTS_DIR } from "../config/render/containerd";
import { imagesConfiguration } from "../config/render/kubeadm";
import { toYaml } from "../config/render/yaml";
import { POD_NAMES } from "../config/values/components";
import type { Bag } from "../config/values/objects";
import { RERUN } from "../errors";
import { together } from "../runtime/concurrency";
import { runJob } from "../runtime/jobs";
import { look, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { perRun } from "../runtime/run";
import type { Step } from "../runtime/step";
import { lines, type Script, sh } from "../scripts/script";
import { CRI_SOCKET } from "../stored/paths";
import { containerdVersion } from "./containerd";
import { useProxy } from "./proxy";

const nameOf = (image: string): string => /([^/:]+):[^/]*$/.exec(image)![1]!;

/** The image's name with its registry, as containerd lists it. */
export const qualifiedImage = (image: string): string =>
  /^([^/]*[.:][^/]*|localhost)\//.test(image) ? image : `docker.io/${image}`;

/** What decides the images, beyond a Host's own settings. */
export interface ImageSettings {
  /** The section of kubeadm's ClusterConfiguration. */
  dns?: Bag;
  etcdRepository?: string;
  skipsEtcd?: boolean;
  /** The cluster comes from a backup, which may name other images of etcd and CoreDNS. So these two may be missing. */
  isGuess?: boolean;
  /** The release whose images the cluster's own kubeadm is asked for, if that is another. */
  version?: string;
}

export const WITHOUT_ETCD_AND_DNS: ImageSettings = { dns: { disabled: true }, skipsEtcd: true };

function kubeadmImages(
  { role, cluster }: HostSettings,
  { dns, etcdRepository, skipsEtcd, version = cluster.version }: ImageSettings,
  ...args: string[]
): Script {
  const kubeadm = kubeadmPath({ ...cluster, isPreinstalled: cluster.install.source === "preinstalled" });
  const hasEtcd = role === "controlPlane" && !cluster.hasExternalEtcd && !skipsEtcd;
  const configuration = imagesConfiguration(
    version,
    { imageRepository: cluster.install.imageRepository, dns, proxy: { disabled: !cluster.hasKubeProxy } },
    hasEtcd ? { imageTag: cluster.etcdImageTag, imageRepository: etcdRepository } : undefined,
  );
  return sh`printf %s ${toYaml(configuration)} | ${kubeadm} config images ${args} --config /dev/stdin`;
}

export interface Images {
  needed: string[];
  pause?: string;
  /** Has kubeadm pull them through the CRI. */
  pull: Script;
}

/** By script. Machines with one release and one configuration get the same answer. */
const imageLists = perRun(() => new Map<string, string>());

async function askKubeadm(remote: Remote, script: Script): Promise<string> {
  const known = imageLists(remote.task.run);
  // As a look, it shares a round trip. Only a run says why it fails.
  const printed =
    known.get(script.text) ||
    (await look(remote, script)) ||
    (await remote.run("list the images of Kubernetes", script));
  known.set(script.text, printed);
  return printed;
}

/** Asks the version's own kubeadm, so that no table of tags can go stale. */
export async function listImages(remote: Remote, host: HostSettings, settings: ImageSettings): Promise<Images> {
  const all = nonEmptyLines(await askKubeadm(remote, kubeadmImages(host, settings, "list")));
  const pull = (one: ImageSettings): Script => kubeadmImages(host, one, "pull", "--cri-socket", CRI_SOCKET);
  const { hasKubeProxy, binaryVersion } = host.cluster;
  const emulators = EMULATING_PODS.map((component): string => POD_NAMES[component]);
  const ofControlPlane = [...emulators, "etcd"];
  const names = [
    "pause",
    ...(settings.dns?.disabled ? [] : ["coredns"]),
    ...(hasKubeProxy ? ["kube-proxy"] : []),
    ...(host.role === "controlPlane" ? ofControlPlane : []),
  ];
  const needed = all.filter((image) => names.includes(nameOf(image))).map(qualifiedImage);
  const ofEmulation = needed.flatMap((image) =>
    binaryVersion && emulators.includes(nameOf(image)) ? withTag(image, binaryVersion) : [],
  );
  const pullOwn = settings.isGuess ? sh`${pull(settings)} || ${pull(WITHOUT_ETCD_AND_DNS)}` : pull(settings);
  return {
    needed: [...needed, ...ofEmulation],
    pause: all.find((image) => nameOf(image) === "pause"),
    pull: binaryVersion ? sh`{ ${pullOwn}; ${pull({ ...WITHOUT_ETCD_AND_DNS, version: binaryVersion })}; }` : pullOwn,
  };
}

export function pullImages(remote: Remote, host: HostSettings, images: () => Promise<Images>): Step {
  let missing: string[] = [];
  return {
    name: "pull images",
    async observe() {
      // An interrupted pull leaves a name whose layers are not all there. Preinstalled images may have had theirs discarded.
      const list = sh`ctr -n k8s.io images ${host.cluster.install.source === "preinstalled" ? "ls" : "check"} -q`;
      const [present, { needed }] = await together(look(remote, list), images());
      missing = needed.filter((image) => !nonEmptyLines(present).includes(image));
      return missing.map((image) => `${image} is missing`);
    },
    async apply() {
      const version = containerdVersion(await look(remote, sh`containerd --version`));
      const flags = ["--hosts-dir", REGISTRY_HOSTS_DIR, ...(version.startsWith("1.") ? [] : ["--local"])];
      await runJob(remote, {
        name: "images",
        purpose: "pull images",
        // ctr can pull just what is missing. Only a pull through the CRI knows the logins and mirrors in config.toml.
        script: sh`${useProxy}; pids=; failed=
          ${lines(missing.map((image) => sh`ctr -n k8s.io images pull ${flags} ${image} >/dev/null 2>&1 & pids="$pids $!"`))}
          for pid in $pids; do wait "$pid" || failed=yes; done
          [ -z "$failed" ] || ${(await images()).pull}`,
        next: `Check install.imageRepository and install.registries, and that the machine can reach them, ${RERUN}`,
      });
    },
  };
}
