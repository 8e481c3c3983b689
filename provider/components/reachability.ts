// Checks for what would make a join fail late and obscurely: a firewall, or a wrong clock.
import { hasEtcdMember, isControlPlane, type NodeContext } from "../clients/node-context";
import { kubeletPortOf } from "../config/host";
import { nodeIps } from "../config/machine";
import { apiPortOf, ETCD_PORTS, joinHostPort } from "../config/values/addresses";
import { RERUN } from "../errors";
import { adviceOnFirewall } from "../os/firewall";
import { tcp, type Traffic } from "../plan/firewall";
import type { NodeHost } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { nonEmptyLines } from "../runtime/reads";
import { CURL, lines, type Script, sh, stretched } from "../scripts/script";

const LISTENER = "pulumi-kubeadm-listener";
/** Certificates are backdated by five minutes, so they tolerate no more clock skew than that. */
const CLOCK_GAP_SECONDS = { warn: 60, refuse: 240 };

/** `date` is the API server's time, and must have been read just before. */
export async function checkClock({ remote }: NodeHost, date: Date): Promise<void> {
  const asked = remote.task.run.now();
  const own = Number(await remote.run("read its clock", sh`date +%s`));
  const gap = own - date.getTime() / 1000;
  // The time that passed between the two readings is not skew.
  const size = Math.round(gap > 0 ? gap - (remote.task.run.now() - asked) / 1000 : -gap);
  const because = `its clock is ${size} s ${gap > 0 ? "ahead of" : "behind"} the cluster's`;
  if (size >= CLOCK_GAP_SECONDS.refuse)
    throw remote.error("cannot join", because, `Synchronize the clocks, as with NTP, ${RERUN}`);
  if (size >= CLOCK_GAP_SECONDS.warn) await remote.task.warn(`${remote.label}: ${because}. Synchronize them.`);
}

/** Succeeds if a TCP connection can be made, whatever the other end then sends. */
export const connects = (host: string, port: number, seconds: number): Script =>
  sh`${CURL} -g -m ${seconds} -o /dev/null -w '%{time_connect}' ${`http://${joinHostPort({ host, port })}`} 2>/dev/null | grep -q '[1-9]'`;

/** Tries all `targets` with one curl. Only those that fail are tried again, each by itself. */
async function closedPorts(from: NodeHost, targets: { to: NodeHost; ports: number[] }[]): Promise<string[]> {
  const seconds = 4 * from.remote.task.slowness;
  const ends = targets.flatMap(({ to, ports }) => ports.map((port) => ({ host: to.machine.identity.nodeIp, port })));
  const calls = ends.flatMap((end) => ["-o", "/dev/null", `http://${joinHostPort(end)}`]);
  const tries = ends.map((end) => {
    const isOpen = connects(end.host, end.port, seconds);
    return sh`{ ${isOpen} || { sleep 1; ${isOpen}; } || echo ${joinHostPort(end)}; } &`;
  });
  const script = lines([
    sh`open=0; for time in $(${CURL} -g -m 0.5 -w '%{time_connect} ' ${calls} 2>/dev/null); do
      case $time in *[1-9]*) open=$((open + 1)) ;; esac
    done; [ $open != ${ends.length} ] || exit 0`,
    ...tries,
    sh`wait`,
  ]);
  const closed = nonEmptyLines(await from.remote.run("try ports", script));
  return targets.flatMap(({ to, ports }) => {
    const list = ports.filter((port) => closed.includes(joinHostPort({ host: to.machine.identity.nodeIp, port })));
    return list.length > 0 ? `  - TCP ${list.join(", ")} of ${to.remote.label}, from ${from.remote.label}\n` : [];
  });
}

const portsOfControlPlane = (node: NodeContext): number[] => [
  apiPortOf(node.declared[0]?.identity ?? {}),
  ...(hasEtcdMember(node) ? Object.values(ETCD_PORTS) : []),
];
const portsOf = (node: NodeContext): number[] => [
  ...(isControlPlane(node) ? portsOfControlPlane(node) : []),
  kubeletPortOf(node.settings),
];

/** A new node listens on its ports during `check`, since a firewall's refusal looks the same as an unused port. */
async function whileListening<T>(nodes: NodeContext[], check: () => Promise<T>): Promise<T> {
  const stop = sh`systemctl stop ${LISTENER} 2>/dev/null || true`;
  const listen = (node: NodeContext): Promise<unknown> => {
    const own = portsOf(node);
    // One listener for each, since a port that is taken by now must not close the others.
    const listeners = own.map(
      (port) => sh`systemd-socket-activate -a -l ${joinHostPort({ host: node.machine.identity.nodeIp, port })} true &`,
    );
    const start = sh`systemd-run -q --collect --unit ${LISTENER} -p RuntimeMaxSec=${stretched(120)} sh -c ${lines([...listeners, sh`wait`]).text}`;
    const listeningCount = sh`"$(ss -ltnH ${own.map((port) => `sport = :${port}`).join(" or ")} | wc -l)"`;
    return node.remote.run(
      "listen on its ports",
      sh`${start} 2>/dev/null || { ${stop}; ${start}; }; tries=0
      while [ ${listeningCount} -lt ${own.length} ] && [ $((tries += 1)) -lt ${stretched(100)} ]; do sleep 0.05; done`,
    );
  };
  return onEach(nodes, listen)
    .then(check)
    .finally(() => onEach(nodes, ({ remote }) => remote.attempt(stop)));
}

/** Only the control planes may be let in to etcd. */
const openingsFor = ({ declared }: NodeContext, host: NodeHost, ports: number[]): Traffic[] =>
  ports.flatMap((port) =>
    Object.values(ETCD_PORTS).includes(port)
      ? nodeIps(declared)
          .filter((from) => from !== host.machine.identity.nodeIp)
          .map((from) => ({ ...tcp(port), from }))
      : tcp(port),
  );

export async function checkPorts(joiner: NodeContext, member: NodeHost): Promise<void> {
  const closed = await whileListening([joiner], () =>
    together(
      closedPorts(joiner, [{ to: member, ports: portsOfControlPlane(joiner) }]),
      closedPorts(member, [{ to: joiner, ports: portsOf(joiner) }]),
    ),
  );
  if (closed.flat().length === 0) return;
  const [ofMember, ofJoiner] = closed;
  const advice = await together(
    ofMember.length > 0 ? adviceOnFirewall(member, openingsFor(joiner, member, portsOfControlPlane(joiner))) : [],
    ofJoiner.length > 0 ? adviceOnFirewall(joiner, openingsFor(joiner, joiner, portsOf(joiner))) : [],
  );
  throw joiner.remote.error(
    "cannot join, since these ports are closed",
    [...closed, ...advice].flat().join(""),
    `Open them between the nodes, in each machine's firewall and in the network, ${RERUN}`,
  );
}

/** Whether control planes that are in no cluster yet reach each other's ports. */
export async function reachEachOther(nodes: NodeContext[]): Promise<boolean> {
  const targetsOf = (from: NodeContext): { to: NodeHost; ports: number[] }[] =>
    nodes.filter((to) => to !== from).map((to) => ({ to, ports: portsOf(to) }));
  const closed = await whileListening(nodes, () => onEach(nodes, (from) => closedPorts(from, targetsOf(from))));
  return closed.flat().length === 0;
}

/** Whether the machines' clocks are so close that a join would not even warn. */
export async function clocksAgree(nodes: NodeHost[]): Promise<boolean> {
  const times = await onEach(nodes, async ({ remote }) => Number(await remote.run("read its clock", sh`date +%s`)));
  return Math.max(...times) - Math.min(...times) < CLOCK_GAP_SECONDS.warn;
}
