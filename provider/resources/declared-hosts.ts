// The Hosts that this run has met. A Cluster depends only on those of its control planes, and learns of the others here.
import { setTimeout as sleep } from "node:timers/promises";
import type { Machine } from "../config/machine";
import { unique } from "../config/values/objects";
import type { Ssh } from "../config/schema/ssh";
import type { Role } from "../config/settings";
import type { MemberSettings } from "../config/resource-inputs";

export interface DeclaredHost {
  role: Role;
  ssh: Ssh;
  budget: Pick<MemberSettings, "pool" | "maxUnavailable">;
  /** "queued": Pulumi has yet to create or update it, or to ask whether it must. */
  progress: "queued" | "working" | "done" | "failed";
  /** Unset until a new Host has claimed one. */
  machine?: Machine;
  /** The machine that it had until this edit, and whether that was under another name of the cluster. */
  former?: { machine: Machine; isRenamed: boolean };
  /** Why its `nodeName` or `nodeIp` cannot be as the program says, if its node has joined. */
  identityChange?: string;
}

/** By the cluster's name, and then by the Host's. */
const hosts = new Map<string, Map<string, DeclaredHost>>();
const tokens = new Set<string>();
/** By the cluster's name: the names of the workers that its program declares. */
export const declaredWorkers = new Map<string, string[]>();

export function hostsOf(clusterName: string): Map<string, DeclaredHost> {
  if (!hosts.has(clusterName)) hosts.set(clusterName, new Map());
  return hosts.get(clusterName)!;
}

export function noteHost(
  { name, clusterName }: { name: string; clusterName: string },
  news: Partial<DeclaredHost>,
): void {
  hostsOf(clusterName).set(name, { ...hostsOf(clusterName).get(name)!, ...news });
  if (news.machine) tokens.add(news.machine.identity.token);
}

export const hasDeclaredHost = (token: string): boolean => tokens.has(token);

/** Notes the progress of a Host's create or update. */
export async function tracked<T>(host: { name: string; clusterName: string }, work: () => Promise<T>): Promise<T> {
  noteHost(host, { progress: "working" });
  try {
    const result = await work();
    noteHost(host, { progress: "done" });
    return result;
  } catch (error) {
    noteHost(host, { progress: "failed" });
    throw error;
  }
}

/** A Host that has not begun in this time, while no other is working, may be waiting for the Cluster itself. */
const QUIET_MS = 60_000;

/** Waits for all the cluster's Hosts. Returns the names of those that have failed, or else of those that never began. */
export async function awaitHosts(clusterName: string): Promise<{ failed: string[]; absent: string[] }> {
  const all = hostsOf(clusterName);
  const namesAt = (progress: DeclaredHost["progress"]): string[] =>
    unique([...(declaredWorkers.get(clusterName) ?? []), ...all.keys()]).filter(
      (name) => (all.get(name)?.progress ?? "queued") === progress,
    );
  for (let quietSince = Date.now(); ; await sleep(200)) {
    const [failed, absent] = [namesAt("failed"), namesAt("queued")];
    if (failed.length > 0) return { failed, absent };
    if (namesAt("working").length > 0) quietSince = Date.now();
    else if (absent.length === 0 || Date.now() - quietSince >= QUIET_MS) return { failed, absent };
  }
}
