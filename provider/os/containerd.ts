// Configures containerd and its registry mirrors.
import { TomlError } from "smol-toml";
import type { HostSettings } from "../config/host";
import {
  cniFoldersIn,
  containerdConfig,
  loginHosts,
  overriddenSettings,
  REGISTRY_HOSTS_DIR,
  registryHosts,
} from "../config/render/containerd";
import { daemonUnit } from "../config/render/units";
import { mapValues } from "../config/values/objects";
import { versionIn } from "../config/values/versions";
import { revealPassword } from "../ssh/reveal";
import { messageOf, RERUN } from "../errors";
import { LOGINS, loginsIn } from "../plan/installed";
import { namedInContainerd, namedMirrors, withKeptContainerdConfig } from "../plan/kept";
import { keeping } from "../runtime/kept-settings";
import { managed } from "../runtime/managed";
import { gather, holds } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { converge, type Step } from "../runtime/step";
import { writeFile } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";
import { enable, isRunning, unitPath } from "../scripts/systemd";
import type { Kept } from "../stored/adopted-settings";
import { APPLIED_FILE, PENDING_DIR } from "../stored/paths";

export const CONFIG_FILE = "/etc/containerd/config.toml";
const MARKER = `${PENDING_DIR}/containerd`;
const OURS = "# Written by pulumi-kubeadm.";

type Install = HostSettings["cluster"]["install"];

/** A build that prints no version is assumed to be recent. */
export const containerdVersion = (printed: string): string => versionIn(printed) ?? "2.1.0";

// KillMode=process leaves containers running across a restart.
const UNIT = daemonUnit("containerd", {
  Type: "notify",
  ExecStart: "/usr/bin/env containerd",
  Delegate: "yes",
  KillMode: "process",
  TasksMax: "infinity",
  OOMScoreAdjust: "-999",
});

/** containerd keeps running even when its CRI plugin has rejected the configuration. */
export const criWorks = sh`ctr plugins ls | awk '/grpc\.v1 +cri .* ok/ { ok = 1 } /cri\.v1 .* error/ { bad = 1 } END { exit bad || !ok }'`;

function restartOrRestore(): Script {
  const [saved, applied] = [`${CONFIG_FILE}.previous`, `${APPLIED_FILE}.new`];
  return sh`
    systemctl cat containerd >/dev/null 2>&1 || { ${writeFile({ path: unitPath("containerd"), content: UNIT })}; }
    ${enable("containerd")}
    if systemctl restart containerd 2>/dev/null && ${criWorks}; then
      mv -f ${applied} ${APPLIED_FILE}; rm -f ${saved} ${MARKER}
    else
      journalctl -u containerd -n 200 -o cat --no-pager | grep -E 'failed to load|^containerd:|level=fatal' | tail -n 3 >&2 || true
      [ ! -e ${saved} ] || { mv -f ${saved} ${CONFIG_FILE}; systemctl restart containerd || true; }
      rm -f ${applied} ${MARKER}; exit 1
    fi`;
}

/**
 * Merges into the existing config.toml. Without `pauseImage`, or with a preinstalled containerd, the base settings are
 * left as they are.
 */
export const configureContainerd = (
  remote: Remote,
  { install }: HostSettings["cluster"],
  pauseImage?: () => Promise<string | undefined>,
): Step => keeping(remote, namedInContainerd(install), (kept) => mergeConfig(remote, install, kept, pauseImage));

function mergeConfig(
  remote: Remote,
  install: Install,
  kept: Kept,
  pauseImage?: () => Promise<string | undefined>,
): Step {
  let wanted: string | undefined;
  const isPreinstalled = install.source === "preinstalled";
  const hosts = loginHosts(install.registries);
  const loginOf = (name: string): { username: string; password: string } => {
    const { username, password } = install.registries[name]!;
    const argument = `install.registries["${name}"].password`;
    return {
      username: username!,
      password: revealPassword(remote.task.run.secrets, remote.label, argument, password)!,
    };
  };
  const keptLogins = Object.keys(kept.logins ?? {});
  const userConfig = withKeptContainerdConfig(kept, install.containerdConfig);
  const applied = `${LOGINS}${[...keptLogins, ...Object.keys(hosts)].join(" ")}\n${userConfig}`;
  return {
    name: "configure containerd",
    async observe() {
      const seen = await gather(remote, {
        config: sh`cat ${CONFIG_FILE}`,
        applied: sh`cat ${APPLIED_FILE}`,
        version: sh`containerd --version`,
        member: sh`ls /etc/kubernetes/kubelet.conf`,
        isWell: sh`[ ! -e ${MARKER} ] && ${isRunning("containerd")} && echo yes`,
      });
      const settings = {
        version: containerdVersion(seen.version),
        pauseImage: isPreinstalled ? undefined : await pauseImage?.(),
        hasRegistries: Object.keys(install.registries).length > 0,
        hasPods: seen.member !== "",
        userConfig,
        previousUserConfig: seen.applied,
        logins: mapValues(hosts, loginOf),
        previousLogins: loginsIn(seen.applied).filter((host) => !keptLogins.includes(host)),
      };
      try {
        wanted = containerdConfig(seen.config, settings);
      } catch (error) {
        throw remote.error(
          "cannot configure containerd",
          // The rest of a TOML error quotes the file, which may hold passwords.
          `${messageOf(error).split("\n")[0]}${error instanceof TomlError ? `, at line ${error.line}` : ""}`,
          `Fix ${CONFIG_FILE} or install.containerdConfig, ${RERUN}`,
        );
      }
      return [...(wanted ? [`${CONFIG_FILE} differs`] : []), ...(seen.isWell ? [] : ["containerd is stopped"])];
    },
    async apply() {
      await remote.run(
        "start containerd with its configuration",
        lines([
          sh`mkdir -p ${PENDING_DIR} /etc/containerd; : >${MARKER}; touch ${CONFIG_FILE}`,
          writeFile({ path: `${APPLIED_FILE}.new`, content: applied, mode: "600" }),
          wanted !== undefined && sh`[ -e ${CONFIG_FILE}.previous ] || cp -p ${CONFIG_FILE} ${CONFIG_FILE}.previous`,
          wanted !== undefined && writeFile({ path: CONFIG_FILE, content: wanted, mode: "600" }),
          restartOrRestore(),
        ]),
      );
    },
  };
}

/**
 * Warns if an imported file overrides our settings. That is no error: the file is another tool's, and the node may work
 * with it.
 */
export async function warnOfImports(remote: Remote): Promise<void> {
  const { own, dumped } = await gather(remote, {
    own: sh`cat ${CONFIG_FILE}`,
    dumped: sh`grep -q '^imports' ${CONFIG_FILE} && containerd --version | grep -q ' v\?1\.' && containerd config dump`,
  });
  const overridden = dumped ? overriddenSettings(own, dumped) : [];
  if (overridden.length > 0)
    await remote.task.warn(
      `${remote.label}: a file that ${CONFIG_FILE} imports overrides ${overridden.join(", ")}. Copy them into it, or use containerd 2.`,
    );
}

/** Removes registry logins from a machine that is released. The rest of containerd's configuration stays. */
export async function removeLogins(remote: Remote, cluster: HostSettings["cluster"]): Promise<void> {
  if (!(await remote.test(sh`grep -qs ${`^${LOGINS}.`} ${APPLIED_FILE}`))) return;
  const install = { ...cluster.install, registries: {} };
  await converge(remote, [
    keeping(remote, namedInContainerd(install), (kept) => mergeConfig(remote, install, { ...kept, logins: {} })),
  ]);
}

/** With the wrong cgroup driver, pods start and then die at random. */
export async function checkPreinstalledContainerd(remote: Remote): Promise<void> {
  if (await holds(remote, sh`${criWorks} && containerd config dump | grep -Eq '^ *SystemdCgroup = true'`)) return;
  throw remote.error(
    "cannot use the preinstalled containerd",
    "it needs its CRI plugin enabled, and SystemdCgroup = true in runc's options",
    `Fix ${CONFIG_FILE} and restart containerd, or set install.containerdConfig, ${RERUN}`,
  );
}

export const listOwnMirrors = sh`grep -lsxF ${OURS} ${REGISTRY_HOSTS_DIR}/*/hosts.toml`;

/**
 * containerd reads the hosts.toml files at each pull, so nothing restarts. A registry with only a login gets no file, since
 * ours would hide the machine's own mirrors of it.
 */
export function configureRegistries(remote: Remote, install: Install): Step {
  const own = Object.fromEntries(
    Object.entries(install.registries).flatMap(([name, { mirrors = [] }]) =>
      mirrors.length > 0 ? [[name, `${OURS}\n${registryHosts(mirrors)}`]] : [],
    ),
  );
  return keeping(remote, namedMirrors(install), (kept) => writeMirrors(remote, { ...own, ...kept.mirrors }));
}

function writeMirrors(remote: Remote, byRegistry: Record<string, string>): Step {
  const files = Object.entries(byRegistry).map(([name, content]) => ({
    path: `${REGISTRY_HOSTS_DIR}/${name}/hosts.toml`,
    content,
    mode: "600",
  }));
  const dropped = sh`${listOwnMirrors} | grep -vxF ${files.map(({ path }) => path).join("\n")}`;
  return managed(remote, {
    name: "configure registry mirrors",
    files,
    checks: { "a mirror that is no longer listed is configured": sh`! ${dropped}` },
    activate: sh`${dropped} | xargs -r rm -f`,
  });
}

/** Where the machine's containerd looks for CNI files and plugins. `toml` is the content of its configuration. */
export function cniFoldersOn(remote: Remote, toml: string): ReturnType<typeof cniFoldersIn> {
  try {
    return cniFoldersIn(toml);
  } catch (error) {
    throw remote.error(`cannot read ${CONFIG_FILE}`, messageOf(error).split("\n")[0]);
  }
}
