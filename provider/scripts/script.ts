import { readFileSync } from "node:fs";
import { join } from "node:path";

/** POSIX shell text. Only `sh` makes one, so a user's string cannot become code by accident. */
class Script {
  constructor(readonly text: string) {}
}
export type { Script };

export type Word = string | number | Script | readonly Word[];

function quote(word: Word): string {
  if (word instanceof Script) return word.text;
  if (typeof word === "object") return word.map(quote).join(" ");
  if (typeof word === "number") return String(word);
  if (word.includes("\0")) throw new Error("A shell word cannot hold a NUL character.");
  return `'${word.replaceAll("'", `'\\''`)}'`;
}

/** Quotes each value as one word, and splices each Script. Never put quotes around a value. */
export function sh(parts: TemplateStringsArray, ...words: Word[]): Script {
  // The raw text keeps backslashes for the shell; only the one that stops JavaScript reading `${` is ours.
  const raw = parts.raw.map((part) => part.replaceAll("\\${", "${"));
  return new Script(String.raw({ raw }, ...words.map(quote)));
}

export const lines = (scripts: (Script | false | undefined)[]): Script =>
  new Script(scripts.flatMap((script) => (script ? [script.text] : [])).join("\n"));

const SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/** How every script starts, whatever the login's own settings are. */
export const PREAMBLE = sh`set -eu; umask 022; export LC_ALL=C PATH=${SYSTEM_PATH}; cd /`;

/** curl that ignores the host's proxy and ~/.curlrc. */
export const CURL = sh`curl -q -sS --noproxy '*'`;

/** Tells the scripts that follow to stretch their time limits. */
export const exportSlowness = (slowness: number): Script | false =>
  slowness > 1 && sh`export PULUMI_KUBEADM_SLOWNESS=${slowness}`;

/** A time limit in a script, which `exportSlowness` stretches. */
export const stretched = (seconds: number): Script => sh`$((${seconds} * \${PULUMI_KUBEADM_SLOWNESS:-1}))`;

/** kubeadm would send its calls to the API through a proxy that the login or systemd sets, and copy it into pods. */
export const NO_PROXY = sh`unset http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY`;

/** A folder in memory, $dir, that goes when the script ends. */
export const PRIVATE_DIR = sh`dir=$(mktemp -d /run/pulumi-kubeadm.XXXXXX); trap 'rm -rf "$dir"' EXIT`;

type ShellFile =
  | "approver"
  | "backup"
  | "control-plane-stop"
  | "etcd-bootstrap"
  | "etcd-move"
  | "etcd-log"
  | "etcd-stop"
  | "etcd-tools"
  | "etcdctl"
  | "firewall"
  | "folders"
  | "kubelet-wait"
  | "lease"
  | "mounts"
  | "network-test"
  | "offsite"
  | "pod-network"
  | "pod-rules"
  | "pod-wait"
  | "probe"
  | "renewal"
  | "reset"
  | "scratch-etcd"
  | "sysctls"
  | "transaction"
  | "trusted-cas"
  | "uninstall";

function textOf(file: string): string {
  const text = readFileSync(join(__dirname, `${file}.sh`), "utf8").trimEnd();
  return text.replace(/^\. \.\/([\w-]+)\.sh$/gm, (_line, included: string) => `\n${textOf(included)}`);
}

/** The functions of one of this folder's .sh files. Hosts do not have the files that it includes, so they are inlined. */
export const functionsOf = (file: ShellFile): Script => new Script(textOf(file));

/** One command that defines the functions of `file`, and then runs `calls`. */
export const using = (file: ShellFile, calls: Script): Script => sh`{ ${functionsOf(file)}

${calls}
}`;
