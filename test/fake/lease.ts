// A fake host's part in the lease. test/ssh/lease.test.ts runs the real scripts.
import { RECORD_FILE } from "../../provider/stored/paths";
import { firstMatch, pattern } from "./words";
import { failed, type FakeHost, succeeded, type World } from "./world";

const GUARD = /^read -r lease_number [^]*?\n {6}fi\n/;

/** The script without its guard, or else the result of one that the guard turns away. */
export function pastGuard(host: FakeHost, script: string) {
  const [guard] = GUARD.exec(script) ?? [];
  if (!guard) return script;
  const [runId = ""] = firstMatch(guard, pattern`"\$lease_run" != §`);
  const [number] = firstMatch(guard, pattern`-ge (\d+) `).map(Number) as [number];
  const { lease } = host;
  if (lease && lease.runId !== runId && lease.number >= number)
    return failed(`${firstMatch(guard, pattern`then echo § "`)[0]} ${lease.number}\n`);
  if (guard.includes("1<>") && lease?.runId !== runId) host.lease = { number, runId };
  return script.slice(guard.length);
}

/** `isAlive` tells whether the calling run's connection is still open. */
export function leaseCall(world: World, host: FakeHost, script: string, isAlive: () => boolean) {
  const [renewer] = firstMatch(script, pattern`\nrenew_lease (?:'[^']*') §`);
  if (renewer) {
    if (host.lease && host.lease.runId !== renewer) return succeeded("lost\n");
    holders.set(host, { isAlive, renewedAt: world.now });
    return succeeded();
  }
  const [token, runId = "", least, seconds] = firstMatch(script, pattern`\ntake_lease § § (\d+) (\d+)`);
  if (!token) return undefined;
  if (!host.files.get(RECORD_FILE)?.content.includes(token)) return succeeded();
  const holder = holders.get(host);
  if (
    host.lease?.runId !== runId &&
    holder?.isAlive() &&
    (world.leasesLast || world.now - holder.renewedAt < Number(seconds) * 1000)
  )
    return succeeded("held another process\n");
  host.lease = { number: Math.max(Number(least), (host.lease?.number ?? 0) + 1), runId };
  holders.set(host, { isAlive, renewedAt: world.now });
  return succeeded(`taken ${host.lease.number}\n`);
}

/** As on a real host, a holder is in memory, and no clone of the world has it. */
const holders = new WeakMap<FakeHost, { isAlive: () => boolean; renewedAt: number }>();
