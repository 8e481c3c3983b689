import gte from "semver/functions/gte";
import major from "semver/functions/major";
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { CNI_PLUGIN_DIR, CRI_SOCKET } from "../../stored/paths";
import type { Install } from "../schema/install";
import { type Bag, mapValues, textAt, valueAt } from "../values/objects";
import { mergeTables, readToml, subtractTables, writeToml } from "../values/toml";
import { withServersInPlugins, withServersInSections } from "./containerd-servers";

export const REGISTRY_HOSTS_DIR = "/etc/containerd/certs.d";

const CRI = "io.containerd.grpc.v1.cri";
const RUNTIME = "io.containerd.cri.v1.runtime";
const IMAGES = "io.containerd.cri.v1.images";

export interface ContainerdSettings {
  version: string;
  /** Unset for a preinstalled containerd, whose runtime, CNI and pause image settings are left to the user. */
  pauseImage?: string;
  hasRegistries: boolean;
  /** The machine runs pods, whose containers containerd must not lose. */
  hasPods?: boolean;
  /** `install.containerdConfig`, now and when last applied. */
  userConfig: string;
  previousUserConfig: string;
  /** Logins by the registry host that containerd contacts. `previousLogins` are the hosts that were last applied. */
  logins?: Record<string, { username: string; password: string }>;
  previousLogins?: string[];
}

/** The format version that a configuration declares, or that its plugin names imply. */
function formatOf(config: Bag): number | undefined {
  if (typeof config.version === "bigint") return Number(config.version);
  const plugins = Object.keys(config.plugins ?? {});
  if (plugins.includes(RUNTIME) || plugins.includes(IMAGES)) return 3;
  return plugins.includes(CRI) ? 2 : undefined;
}

/** Puts our folder of mirrors before the machine's own. `current` is the section of the plugin that pulls images. */
function mirrorSettings(current: unknown, format: number, version: string): Bag {
  const given = (textAt(current, ["registry", "config_path"]) ?? "").split(":").filter(Boolean);
  const hasOurs = given.includes(REGISTRY_HOSTS_DIR);
  if (!hasOurs && Object.keys(valueAt(current, ["registry", "mirrors"]) ?? {}).length > 0)
    throw new Error(
      "its configuration has a registry.mirrors table, which containerd cannot combine with install.registries",
    );
  const dirs = hasOurs ? given : [REGISTRY_HOSTS_DIR, ...given];
  // From containerd 2.1 the transfer service pulls images, and it takes a colon-separated list for one folder's name.
  const needsLocalPull = dirs.length > 1 && gte(version, "2.1.0");
  return { registry: { config_path: dirs.join(":") }, ...(needsLocalPull && localPullSettings(current, format)) };
}

const DEFAULT_DOWNLOADS = 3n;

/** Format 2 has no key that turns the transfer service off, but containerd does so for any other count of downloads. */
function localPullSettings(current: unknown, format: number): Bag {
  if (format > 2) return { use_local_image_pull: true };
  const downloads = valueAt(current, ["max_concurrent_downloads"]) ?? DEFAULT_DOWNLOADS;
  return downloads === DEFAULT_DOWNLOADS ? { max_concurrent_downloads: DEFAULT_DOWNLOADS + 1n } : {};
}

function required(format: number, current: Bag, { version, pauseImage }: ContainerdSettings): Bag {
  const [runtime, images] = format === 2 ? [CRI, CRI] : [RUNTIME, IMAGES];
  const at = (plugin: string, ...path: string[]): unknown => valueAt(current, ["plugins", plugin, ...path]);
  const parts: Bag[] = [];
  if (pauseImage !== undefined) {
    const runc = {
      runtime_type: at(runtime, "containerd", "runtimes", "runc", "runtime_type") ?? "io.containerd.runc.v2",
      options: { SystemdCgroup: true },
    };
    // Debian's build looks in /usr/lib/cni. bin_dirs replaces bin_dir from 2.1, and the two cannot be mixed.
    const dirs = at(runtime, "cni", "bin_dirs") as string[] | undefined;
    const usesList = dirs?.length || (format > 2 && gte(version, "2.1.0") && !at(runtime, "cni", "bin_dir"));
    const cni = usesList ? { bin_dirs: [...new Set([...(dirs ?? []), CNI_PLUGIN_DIR])] } : { bin_dir: CNI_PLUGIN_DIR };
    parts.push(
      { [runtime]: { containerd: { runtimes: { runc } }, cni } },
      { [images]: format === 2 ? { sandbox_image: pauseImage } : { pinned_images: { sandbox: pauseImage } } },
    );
  }
  return parts.length > 0 ? { version: BigInt(format), plugins: parts.reduce(mergeTables) } : {};
}

const loginsIn = (plugin: string, logins: Bag): Bag =>
  Object.keys(logins).length > 0
    ? { plugins: { [plugin]: { registry: { configs: mapValues(logins, (auth) => ({ auth })) } } } }
    : {};

/**
 * Maps each host that gets a login to its entry in `registries`. An entry with mirrors sends its login only to them,
 * never to the upstream registry.
 */
export function loginHosts(registries: NonNullable<Install["registries"]>): Record<string, string> {
  const entries = Object.entries(registries).filter(([, { username }]) => username);
  const ofMirrors = entries.flatMap(([name, { mirrors = [] }]) =>
    mirrors.map((url): [string, string] => [new URL(url).host, name]),
  );
  const own = entries
    .filter(([, { mirrors }]) => !mirrors?.length)
    .map(([name]): [string, string] => [name === "docker.io" ? "registry-1.docker.io" : name, name]);
  return Object.fromEntries([...ofMirrors, ...own]);
}

const DEFAULT_FOLDERS = { root: "/var/lib/containerd", state: "/run/containerd" };

function checkPaths(current: Bag, wanted: Bag, { hasPods }: ContainerdSettings): void {
  const socket = textAt(withServersInSections(wanted), ["grpc", "address"]);
  if (socket && `unix://${socket.replace(/^\/var\/run\//, "/run/")}` !== CRI_SOCKET)
    throw new Error(`its grpc.address is ${socket}, and the kubelet calls it at ${CRI_SOCKET}`);
  for (const [key, folder] of Object.entries(DEFAULT_FOLDERS)) {
    const [before, after] = [current, wanted].map((config) => posix.join(textAt(config, [key]) || folder, "."));
    if (hasPods && before !== after)
      throw new Error(`its ${key} would move, and containerd would lose track of the containers that run`);
  }
}

/** The folders in which a configuration has containerd look for CNI files and plugins, if it names any. */
export function cniFoldersIn(toml: string): { config?: string; plugins: string[] } {
  const { plugins } = readToml(toml);
  const cni = valueAt(plugins, [RUNTIME, "cni"]) ?? valueAt(plugins, [CRI, "cni"]);
  const folders = [valueAt(cni, ["bin_dir"]), valueAt(cni, ["bin_dirs"])].flat();
  return {
    config: textAt(cni, ["conf_dir"]) || undefined,
    plugins: folders.filter((folder) => typeof folder === "string").filter(Boolean),
  };
}

/** The new config.toml, or undefined if `currentToml` already says all that is needed. Other settings are kept. */
export function containerdConfig(currentToml: string, settings: ContainerdSettings): string | undefined {
  const current = readToml(currentToml);
  const [given, previous] = [settings.userConfig, settings.previousUserConfig].map(readToml) as [Bag, Bag];
  const dropped = Object.fromEntries((settings.previousLogins ?? []).map((host) => [host, true]));
  const base = [
    withServersInPlugins(previous),
    withServersInSections(previous),
    ...[CRI, IMAGES].map((plugin) => loginsIn(plugin, dropped)),
  ].reduce(subtractTables, current);
  const named = formatOf(base) ?? formatOf(given) ?? (major(settings.version) >= 2 ? 3 : 2);
  // containerd refuses a drop-in of a newer format than the main file's, and other tools write the newest.
  const isOpen = named === 3 && (base.version ?? given.version) === undefined;
  const format = isOpen && gte(settings.version, "2.3.0") ? 4 : named;
  if (format < 2) throw new Error("its configuration is in format 1, which `containerd config migrate` can convert");
  if (format > 2 && major(settings.version) < 2)
    throw new Error(`containerd 1.x cannot read format ${format}; use the plugin name "${CRI}"`);
  if (format > 2 !== (formatOf(given) ?? format) > 2) {
    throw new Error(
      `its configuration is in format ${format}, and install.containerdConfig in format ${formatOf(given)}`,
    );
  }
  const user =
    format >= 4 ? withServersInPlugins(given) : gte(settings.version, "2.3.0") ? given : withServersInSections(given);
  const images = format === 2 ? CRI : IMAGES;
  const merged = [
    required(format, mergeTables(base, user), settings),
    loginsIn(images, settings.logins ?? {}),
    user,
  ].reduce(mergeTables, base);
  // The mirrors come last, since the user's own config_path must not hide them.
  const mirrors =
    settings.hasRegistries && mirrorSettings(valueAt(merged, ["plugins", images]), format, settings.version);
  const wanted = mirrors ? mergeTables(merged, { version: BigInt(format), plugins: { [images]: mirrors } }) : merged;
  if (Object.keys(user).length > 0) wanted.version = BigInt(format);
  if (Array.isArray(wanted.disabled_plugins) && settings.pauseImage !== undefined) {
    wanted.disabled_plugins = wanted.disabled_plugins.filter((name) =>
      ["cri", CRI, RUNTIME, IMAGES].every((plugin) => plugin !== name),
    );
  }
  checkPaths(current, wanted, settings);
  const [before, after] = [current, wanted].map((config) => readToml(writeToml(config)));
  return isDeepStrictEqual(before, after) ? undefined : `${writeToml(wanted)}\n`;
}

/**
 * Our settings that `containerd config dump` does not show. In containerd 1.x, an imported file replaces a plugin's
 * whole section.
 */
export function overriddenSettings(ownToml: string, dumpedToml: string): string[] {
  const [own, dumped] = [ownToml, dumpedToml].map((toml) => valueAt(readToml(toml), ["plugins", CRI]));
  const paths = ["sandbox_image", "containerd.runtimes.runc.options.SystemdCgroup", "registry.config_path"].map(
    (path) => path.split("."),
  );
  const logins = Object.keys(valueAt(own, ["registry", "configs"]) ?? {}).map((host) => [
    "registry",
    "configs",
    host,
    "auth",
    "password",
  ]);
  return [...paths, ...logins]
    .filter((path) => (valueAt(own, path) ?? valueAt(dumped, path)) !== valueAt(dumped, path))
    .map((path) => path.join("."));
}

/** A registry's hosts.toml. containerd tries the mirrors in order, and then the registry itself. */
export function registryHosts(mirrors: string[]): string {
  const entry = (url: string): [string, Bag] => [
    url,
    { capabilities: ["pull", "resolve"], ...(new URL(url).pathname.startsWith("/v2/") && { override_path: true }) },
  ];
  return `${writeToml({ host: Object.fromEntries(mirrors.map(entry)) })}\n`;
}
