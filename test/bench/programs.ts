// Counts the programs that run on lab hosts, with the kernel's process accounting, which each host has for itself.
import type { LabHost } from "../lab/host";
import { timed, type Timing } from "./report";

const FILE = "/root/accounting";
const ACCT_SYSCALL = 163;
/** A record has 64 bytes. The lowest bit of the first marks a process that forked and started no program. */
const COUNT = `perl -e '$/ = \\64; $count += !(ord() & 1) while <>; print $count + 0' ${FILE}`;

/** Times `action`, and counts the programs that end on `hosts` meanwhile, those of Kubernetes too. */
export async function timedOn(hosts: LabHost[], action: () => Promise<unknown>): Promise<Timing> {
  const start = `: >${FILE}; perl -e 'syscall(${ACCT_SYSCALL}, my $path = "${FILE}") == 0 or die "acct: $!"'`;
  await Promise.all(hosts.map((host) => host.run(start)));
  const timing = await timed(action);
  const counts = await Promise.all(hosts.map((host) => host.run(`perl -e 'syscall(${ACCT_SYSCALL}, 0)'; ${COUNT}`)));
  return { ...timing, programs: counts.reduce((sum, count) => sum + Number(count), 0) };
}
