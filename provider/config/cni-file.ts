// What a CNI configuration file needs on the node.
import { type Bag, isBag, unique, valueAt } from "./values/objects";

function pluginsIn(content: string): Bag[] {
  const config: unknown = JSON.parse(content);
  const plugins = valueAt(config, ["plugins"]);
  return (Array.isArray(plugins) ? plugins : [config]).filter(isBag);
}

const strings = (values: unknown[]): string[] => unique(values.filter((value) => typeof value === "string"));

/** The plugin binaries that must be in /opt/cni/bin. containerd needs loopback for every pod. */
export const programsIn = (content: string): string[] =>
  strings(["loopback", ...pluginsIn(content).flatMap((plugin) => [plugin.type, valueAt(plugin, ["ipam", "type"])])]);

/** The names of the Linux bridges in use. A plugin of any type may name one, as a renamed bridge plugin would. */
export const bridgesIn = (content: string): string[] =>
  strings(pluginsIn(content).map(({ type, bridge }) => bridge ?? (type === "bridge" && "cni0")));

/** Why containerd would ignore the file, in which case the node would never become Ready. */
export function cniFileProblem(fileName: string, content: string): string | undefined {
  const config: unknown = JSON.parse(content);
  if (!isBag(config)) return "must return an object.";
  const isList = fileName.endsWith(".conflist");
  const lacking = ["cniVersion", "name", isList ? "plugins" : "type"].find((key) => config[key] === undefined);
  if (lacking === "plugins" || lacking === "type")
    return `has no "${lacking}", which ${fileName} needs. A list of plugins goes in a .conflist, and a single one in a .conf.`;
  return lacking && `has no "${lacking}". Add it.`;
}
