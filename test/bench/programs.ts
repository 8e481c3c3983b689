// Counts the programs that run on lab hosts, with the kernel's process accounting, which each host has for itself.
import { readFileSync } from "node:fs";
import type { LabHost } from "../lab/host";
import { timed, type Timing } from "./report";

const FILE = "/root/accounting";
const ACCT_SYSCALL = 163;
/** A record has 64 bytes. The lowest bit of the first marks a process that forked and started no program. Perl is the counter. */
const COUNT = `perl -e '$/ = \\64; $count += !(ord() & 1) && !/perl/ while <>; print $count + 0' ${FILE}`;

/** Commands and requests together, from the file of PULUMI_KUBEADM_TIMELINE. */
export function roundTripsIn(timeline: string): number {
  const [, commands, requests] = /Round trips: (\d+)\D+(\d+)/.exec(readFileSync(timeline, "utf8"))!;
  return Number(commands) + Number(requests);
}

/** Times `action`, and counts the programs that end on `hosts` meanwhile, those of Kubernetes too. */
export async function timedOn(hosts: LabHost[], action: () => Promise<unknown>): Promise<Timing> {
  const start = `: >${FILE}; perl -e 'syscall(${ACCT_SYSCALL}, my $path = "${FILE}") == 0 or die "acct: $!"'`;
  await Promise.all(hosts.map((host) => host.run(start)));
  const timing = await timed(action);
  const counts = await Promise.all(hosts.map((host) => host.run(`perl -e 'syscall(${ACCT_SYSCALL}, 0)'; ${COUNT}`)));
  return { ...timing, programs: counts.reduce((sum, count) => sum + Number(count), 0) };
}
