// Downloads binaries, and verifies each checksum before use.
import { type Download, kubernetesDownload } from "../config/downloads";
import type { HostSettings } from "../config/host";
import type { Role } from "../config/settings";
import { minorOf, versionIn } from "../config/values/versions";
import { RERUN } from "../errors";
import { kubeletStops, upgradePath } from "../plan/upgrade";
import { runJob } from "../runtime/jobs";
import { holds, look } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { lines, type Script, sh } from "../scripts/script";
import { CNI_PLUGIN_DIR, SOFTWARE_DIR, stagedBinaries } from "../stored/paths";
import { useProxy } from "./proxy";

const WORK_DIR = `${SOFTWARE_DIR}/download`;
const VERSION_ARGUMENTS = {
  kubeadm: ["version", "-o", "short"],
  kubelet: ["--version"],
  kubectl: ["version", "--client"],
};
type ProgramName = keyof typeof VERSION_ARGUMENTS;

interface Program {
  name: ProgramName;
  version: string;
  path: string;
}

export const CNI_PLUGINS = ["bridge", "host-local", "loopback", "portmap"];

/** A worker that is held back has an older kubelet, but joins with the cluster's kubeadm. */
export function kubernetesPrograms(role: Role, clusterVersion: string, kubeletVersion: string): Program[] {
  const versions: [ProgramName, string][] = [
    ["kubeadm", clusterVersion],
    ["kubelet", kubeletVersion],
  ];
  if (role === "controlPlane") versions.push(["kubectl", clusterVersion]);
  return versions.map(([name, version]) => ({
    name,
    version,
    path: `${stagedBinaries(version)}/${name}`,
  }));
}

/** The URL goes in on standard input, since it may hold a password. curl does not retry a broken transfer by itself. */
export const curl = (url: string, file: Script | string): Script => sh`(${useProxy}
  for try in 1 2 3; do
    printf 'url = %s\n' ${JSON.stringify(url)} | curl -q -fgsSL --retry 2 --connect-timeout 15 --speed-limit 1024 --speed-time 60 -K - -o ${file} && exit
    case $? in 7 | 16 | 18 | 35 | 52 | 55 | 56 | 92) sleep $try ;; *) break ;; esac
  done; exit 1)`;

/** The URL without its password and query. */
export function shownUrl(url: string): string {
  const { protocol, host, pathname } = new URL(url);
  return `${protocol}//${host}${pathname}`;
}

export const failWith = (message: string): Script => sh`{ printf '%s\n' ${message}; exit 1; }`;

export function fetchVerified({ url, checksumUrls }: Download, file: string): Script {
  const shown = shownUrl(url);
  const anyChecksum = checksumUrls.map((checksumUrl) => sh`${curl(checksumUrl, "sum")} 2>/dev/null ||`);
  return sh`${curl(url, file)} || ${failWith(`Could not download ${shown}.`)}
    ${anyChecksum} ${failWith(`There is no checksum at ${shown}.sha256.`)}
    grep -qi "$(sha256sum <${file} | cut -c 1-64)" sum || ${failWith(`${shown} does not match its checksum.`)}`;
}

/** A rename within the folder, so that nothing ever runs half a program. */
export const placeProgram = (file: Script, dir: string): Script =>
  sh`name=$(basename ${file}); install -D -m 755 ${file} ${dir}/."$name"; sync ${dir}/."$name"; mv -fT ${dir}/."$name" ${dir}/"$name"`;

export function downloadStep(
  remote: Remote,
  what: string,
  isThere: Script,
  script: Script,
  check = "version and install.source",
): Step {
  return {
    name: `install ${what}`,
    observe: async () => ((await holds(remote, isThere)) ? [] : [`${what} is missing`]),
    apply: () =>
      runJob(remote, {
        name: "download",
        purpose: `install ${what}`,
        script: sh`rm -rf --one-file-system ${WORK_DIR}; mkdir -p ${WORK_DIR}; cd ${WORK_DIR}
          ${script}
          rm -rf --one-file-system ${WORK_DIR}`,
        next: `Check ${check}, and that the machine can reach it, ${RERUN}`,
      }),
  };
}

export function installCniBinary(remote: Remote, name: string, { url, sha256 }: { url: string; sha256: string }): Step {
  const matches = (file: string): Script => sh`[ "$(sha256sum 2>/dev/null <${file} | cut -c 1-64)" = ${sha256} ]`;
  const script = sh`${curl(url, name)} || ${failWith(`Could not download ${shownUrl(url)}.`)}
    ${matches(name)} || ${failWith(`${shownUrl(url)} does not match its sha256.`)}
    ${placeProgram(sh`${name}`, CNI_PLUGIN_DIR)}`;
  return downloadStep(
    remote,
    `the CNI plugin ${name}`,
    matches(`${CNI_PLUGIN_DIR}/${name}`),
    script,
    "its url and sha256",
  );
}

/** Stages an adopted machine's own binaries for the version that it runs, so that adoption downloads nothing. */
export const stageOwnPrograms = ({ role, cluster, kubeletVersion }: HostSettings): Script =>
  lines(
    kubernetesPrograms(role, cluster.version, kubeletVersion).map(
      ({
        name,
        version,
        path,
      }) => sh`if [ ! -x ${path} ] && ${name} ${VERSION_ARGUMENTS[name]} 2>/dev/null | grep -qwF v${version}; then
        ${placeProgram(sh`"$(command -v ${name})"`, stagedBinaries(version))}
      fi`,
    ),
  );

function stagePrograms(
  remote: Remote,
  { cluster }: HostSettings,
  arch: string,
  what: string,
  programs: Program[],
): Step {
  return downloadStep(
    remote,
    `Kubernetes ${what}`,
    lines(programs.map(({ path }) => sh`test -x ${path}`)),
    lines(
      programs.map(
        ({ name, version, path }) => sh`if [ ! -x ${path} ]; then
          ${fetchVerified(kubernetesDownload(cluster.install, version, arch, name), name)}
          chmod 755 ${name}; sync ${name}; mkdir -p ${stagedBinaries(version)}; mv ${name} ${path}
        fi`,
      ),
    ),
  );
}

/** Stages the binaries beside the running version. The node's update switches to them. */
export function installKubernetes(remote: Remote, host: HostSettings, arch: string): Step {
  const { role, cluster, kubeletVersion } = host;
  return stagePrograms(remote, host, arch, cluster.version, kubernetesPrograms(role, cluster.version, kubeletVersion));
}

/** Stages what a node whose kubelet is at `running` needs of the releases in `upgradeVia`. */
export function installReleasesBetween(
  remote: Remote,
  host: HostSettings,
  arch: string,
  running: string,
): Step | undefined {
  const { role, cluster, kubeletVersion } = host;
  const between = upgradePath(running, cluster.version, cluster.upgradeVia).slice(0, -1);
  const stops = kubeletStops(running, kubeletVersion, cluster.version, cluster.upgradeVia);
  const programs = [
    ...between
      .filter((version) => role === "controlPlane" || stops.some(({ at }) => at === minorOf(version)))
      .flatMap((version) => kubernetesPrograms(role, version, version).filter(({ name }) => name !== "kubelet")),
    ...stops.flatMap(({ version }) =>
      version ? kubernetesPrograms(role, version, version).filter(({ name }) => name === "kubelet") : [],
    ),
  ];
  return programs.length > 0 ? stagePrograms(remote, host, arch, between.join(", "), programs) : undefined;
}

export async function installedKubelet(remote: Remote): Promise<string> {
  const version = versionIn(await look(remote, sh`kubelet --version`));
  if (!version) throw remote.error("cannot tell its kubelet's version", "`kubelet --version` prints none");
  return version;
}
