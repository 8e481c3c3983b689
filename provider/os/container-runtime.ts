// Installs containerd, runc and the CNI plugins on a Host. For a running node they are only staged: the node's own update
// drains it and replaces them (components/container-runtime.ts).
import { PART_NAMES, RUNTIME_PARTS, type RuntimePart } from "../config/container-runtime";
import { runtimeDownload } from "../config/downloads";
import type { HostSettings } from "../config/host";
import { effectiveExecStart, unitFile } from "../config/render/units";
import { managed } from "../runtime/managed";
import { look } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Step, Steps } from "../runtime/step";
import { type HostFile, writeChanged, writeFile } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";
import { restartIfRunning, unitPath } from "../scripts/systemd";
import type { MachineRecord } from "../stored/machine-record";
import { CNI_PLUGIN_DIR, RUNTIME_RECORD_DIR, SOFTWARE_DIR } from "../stored/paths";
import { CONFIG_FILE } from "./containerd";
import { CNI_PLUGINS, downloadStep, failWith, fetchVerified, placeProgram } from "./software";

/** systemd's PATH has these before the folders of the system's own packages. */
export const TARGET_DIRS: Record<RuntimePart, string> = {
  containerd: "/usr/local/bin",
  runc: "/usr/local/sbin",
  cniPlugins: CNI_PLUGIN_DIR,
};

export const stagedRuntime = (part: RuntimePart, release: string): string =>
  `${SOFTWARE_DIR}/runtime/${part}-${release}`;

/** Each holds the path of a staged folder: the one that the program asks for, and the one that is in use. */
export const wantedMarker = (part: RuntimePart): string => `${RUNTIME_RECORD_DIR}/${part}.wanted`;
export const installedMarker = (part: RuntimePart): string => `${RUNTIME_RECORD_DIR}/${part}.installed`;

export const PROGRAM_DROP_IN = `${unitPath("containerd")}.d/20-pulumi-kubeadm-program.conf`;

/** Points a unit that names the system's containerd at ours, with the same arguments. */
export function programDropIn(unit: string): HostFile[] {
  const [, before, path, after] =
    /^([-@+!:]*)(\S*\/containerd)(\s.*|)$/.exec(effectiveExecStart(unit, PROGRAM_DROP_IN) ?? "") ?? [];
  const own = `${TARGET_DIRS.containerd}/containerd`;
  return path && path !== own
    ? [{ path: PROGRAM_DROP_IN, content: unitFile({ Service: { ExecStart: ["", before + own + after] } }) }]
    : [];
}

/** Leaves the part's programs, and nothing else, in the folder `programs`. */
function unpack({ cluster }: HostSettings, part: RuntimePart, arch: string): Script {
  const moves: Record<RuntimePart, Script> = {
    containerd: sh`tar -xzf file; mv bin/ctr bin/containerd-shim* bin/containerd programs`,
    runc: sh`chmod 755 file; mv file programs/runc`,
    cniPlugins: sh`mkdir all; tar -xzf file -C all; find all -maxdepth 1 -type f -perm -100 -exec mv -t programs {} +`,
  };
  return lines([fetchVerified(runtimeDownload(cluster.install, part, arch), "file"), sh`mkdir programs`, moves[part]]);
}

/** Keeps a copy that the machine has. */
function installIfMissing(remote: Remote, host: HostSettings, part: RuntimePart, arch: string): Step {
  const dir = TARGET_DIRS[part];
  const place = placeProgram(sh`"$file"`, dir);
  const [isThere, placeAll] = {
    // containerd itself goes last, since its presence marks the install as complete.
    containerd: [sh`command -v containerd`, sh`for file in ctr containerd-shim* containerd; do ${place}; done`],
    runc: [sh`command -v runc`, sh`file=runc; ${place}`],
    cniPlugins: [
      lines(CNI_PLUGINS.map((name) => sh`test -x ${dir}/${name}`)),
      sh`for file in *; do [ -x ${dir}/"$file" ] || { ${place}; }; done`,
    ],
  }[part] as [Script, Script];
  return downloadStep(remote, PART_NAMES[part], isThere, lines([unpack(host, part, arch), sh`cd programs`, placeAll]));
}

/** A program that cannot run here, or is not the release that was asked for, fails before any node is drained. */
function checkUnpacked({ cluster }: HostSettings, part: RuntimePart, isMember: boolean): Script {
  const version = cluster.install[`${part}Version`];
  const call =
    part === "cniPlugins"
      ? sh`for name in ${CNI_PLUGINS}; do programs/"$name" || exit; done`
      : sh`programs/${part} --version`;
  return lines([
    sh`printed=$(${call} 2>&1) || { printf '%s\n' "$printed"; ${failWith("The download does not run on this machine.")}; }`,
    version !== undefined &&
      part !== "cniPlugins" &&
      sh`printf '%s\n' "$printed" | head -n 1 | grep -Eq ${` v?${version.replaceAll(".", "[.]")}([^0-9]|$)`} ||
        { printf '%s\n' "$printed" | head -n 1; ${failWith(`The download is not of ${version}.`)}; }`,
    part === "containerd" &&
      isMember &&
      sh`! containerd --version | grep -Eq ' v?[2-9][.][0-9]' || ! printf %s "$printed" | grep -Eq ' v?1[.][0-9]+[.]' ||
        ${failWith("containerd 1.x cannot take over the containers of 2.x. Put the version back, or replace the machine.")}`,
    part === "containerd" &&
      sh`[ ! -s ${CONFIG_FILE} ] || programs/containerd --config ${CONFIG_FILE} config dump >/dev/null ||
        ${failWith(`That release cannot read ${CONFIG_FILE}.`)}`,
  ]);
}

export const placeStaged = (part: RuntimePart, dir: string): Script =>
  lines([
    sh`for file in ${dir}/*; do ${placeProgram(sh`"$file"`, TARGET_DIRS[part])}; done`,
    writeFile({ path: installedMarker(part), content: dir }),
  ]);

function stage(remote: Remote, host: HostSettings, part: RuntimePart, arch: string, isMember: boolean): Step {
  const [stem, dir] = [stagedRuntime(part, ""), stagedRuntime(part, host.runtime?.[part] ?? "")];
  const holds = (marker: string): Script => sh`[ "$(cat ${marker})" = ${dir} ]`;
  const isInUse = sh`(for file in ${dir}/*; do cmp -s "$file" ${TARGET_DIRS[part]}/"\${file##*/}" || exit 1; done)`;
  const isStaged = lines([sh`test -d ${dir}`, holds(wantedMarker(part)), !isMember && holds(installedMarker(part))]);
  const step = (unit: string): Step =>
    downloadStep(
      remote,
      PART_NAMES[part],
      isStaged,
      lines([
        unpack(host, part, arch),
        checkUnpacked(host, part, isMember),
        sh`rm -rf --one-file-system ${stem}*; mkdir -p ${SOFTWARE_DIR}/runtime; sync -f programs; mv programs ${dir}`,
        isMember
          ? sh`if ${isInUse}; then ${writeFile({ path: installedMarker(part), content: dir })}; fi`
          : placeStaged(part, dir),
        part === "containerd" &&
          !isMember &&
          lines([writeChanged(programDropIn(unit)), sh`systemctl daemon-reload`, restartIfRunning("containerd")]),
        writeFile({ path: wantedMarker(part), content: dir }),
      ]),
      `install.${part}Version and install.source`,
    );
  return { ...step(""), apply: async () => step(await look(remote, sh`systemctl cat containerd`)).apply() };
}

/** An edit that is taken back must not leave a release waiting for the node's next update. */
function unstage(remote: Remote, parts: RuntimePart[]): Step {
  const markers = parts.map(wantedMarker);
  return managed(remote, {
    name: "drop a staged runtime",
    files: [],
    checks: {
      "a runtime that is no longer named is staged": lines(markers.map((marker) => sh`[ ! -e ${marker} ] || exit`)),
    },
    activate: sh`rm -f ${markers}`,
  });
}

/** A machine that another tool built gets only what the program names. */
export function installRuntime(
  remote: Remote,
  host: HostSettings,
  { arch, isMember, record }: { arch: string; isMember: boolean; record: MachineRecord },
): Steps {
  const unnamed = RUNTIME_PARTS.filter((part) => !host.runtime?.[part]);
  return [
    ...RUNTIME_PARTS.map((part) =>
      unnamed.includes(part)
        ? !record.builtElsewhere && installIfMissing(remote, host, part, arch)
        : stage(remote, host, part, arch, isMember),
    ),
    unnamed.length > 0 && unstage(remote, unnamed),
  ];
}
