// Stacked etcd, through its own JSON gateway, which needs neither etcdctl nor a working API server.
import { ETCD_PORTS, httpsUrl } from "../config/values/addresses";
import { milliseconds } from "../config/values/duration";
import type { Machine } from "../config/machine";
import { PKI_DIR } from "../stored/paths";
import { type Explanation, HostError, RERUN, TransientError } from "../errors";
import { addressesToAsk, addressOf, type ListedMember, placeMembers } from "../plan/etcd-members";
import {
  type EtcdMember,
  memberOn,
  nodeLeaveRefusal,
  nodeRestartRefusal,
  stillMemberRefusal,
  successor,
  unsureOfMember,
} from "../plan/quorum";
import { mayReset } from "../plan/reset";
import { CURL, lines, type Script, sh } from "../scripts/script";
import { pollUntil, retrying } from "../runtime/waiting";
import { attemptOnMember, type ControlPlanes, type NodeHost } from "./control-planes";

const PKI = `${PKI_DIR}/etcd`;
/** An election, or a member's restart, is over within this. */
const SETTLE_MS = 6000;

export const etcdCurl = (ip: string, path: string, seconds: number): Script =>
  sh`${CURL} -m ${seconds} --connect-timeout 2 --cacert ${PKI}/ca.crt --cert ${PKI}/healthcheck-client.crt --key ${PKI}/healthcheck-client.key ${httpsUrl(ip, ETCD_PORTS.client) + path}`;

/** Prints a header with the member's id and revision, if it has quorum. With no leader, it fails at once. */
export const linearizableRead = (ip: string): Script =>
  sh`${etcdCurl(ip, "/v3/kv/range", 4)} -H 'Grpc-Metadata-Hasleader: true' -d '{"key":"AA=="}'`;

/** Unlike `isEtcdHealthy`, this holds under the NOSPACE alarm, which costs no quorum. */
export const etcdServes = (ip: string): Script => sh`${linearizableRead(ip)} | grep -q '"member_id"'`;

export const isEtcdHealthy = (ip: string): Script => sh`${etcdCurl(ip, "/health", 4)} | grep -q '"health":"true"'`;

export async function callEtcd<T>(
  controlPlane: NodeHost,
  path: string,
  body: object,
  ip = controlPlane.machine.identity.nodeIp,
): Promise<T> {
  const { code, stdout, stderr } = await attemptOnMember(
    controlPlane,
    sh`${etcdCurl(ip, `/v3/${path}`, 8)} -d ${JSON.stringify(body)}`,
  );
  const answer = (code === 0 && stdout.startsWith("{") ? JSON.parse(stdout) : { message: stderr || stdout }) as T & {
    message?: string;
  };
  if (answer.message === undefined) return answer;
  const because = code === 28 ? "etcd does not answer, as when it has lost quorum" : answer.message.trim();
  throw new TransientError(controlPlane.remote.label, {
    problem: "etcd failed",
    because,
    next: `Look at its log in /var/log/pods, ${RERUN}`,
  });
}

/** As one member last knew them, which needs no quorum. None if it is down. */
export const rememberedPeers = (controlPlane: NodeHost): Promise<string[]> =>
  callEtcd<{ members: ListedMember[] }>(controlPlane, "cluster/member/list", {}).then(
    ({ members }) => members.map(addressOf),
    () => [],
  );

/** A linearizable read, which only a member with quorum answers. `known` are the machines that may run members. */
async function membersSeenFrom(controlPlane: NodeHost, known: Machine[]): Promise<EtcdMember[]> {
  const { members } = await callEtcd<{ members: ListedMember[] }>(controlPlane, "cluster/member/list", {
    linearizable: true,
  });
  const nodes = known.map(({ identity }) => identity);
  const probes = addressesToAsk(members, nodes).map(
    (address) => sh`echo ${address} "$(${linearizableRead(address)})" &`,
  );
  const { stdout } = await attemptOnMember(controlPlane, lines([...probes, sh`wait`]));
  const ids = new Map([...stdout.matchAll(/^(\S+) .*"member_id":"(\d+)"/gm)].map(([, address, id]) => [address!, id!]));
  return placeMembers(members, ids, nodes);
}

/** Gives a member that looks down a moment, while `judge` would refuse. */
async function checkSettled(
  where: string,
  read: () => Promise<EtcdMember[]>,
  judge: (members: EtcdMember[]) => Explanation | undefined,
): Promise<void> {
  let refusal: Explanation | undefined;
  await pollUntil(SETTLE_MS, async () => (refusal = judge(await read()))?.problem);
  if (refusal) throw new HostError(where, refusal);
}

export class Etcd {
  constructor(private readonly controlPlanes: ControlPlanes) {}

  private readonly seenFrom = (controlPlane: NodeHost): Promise<EtcdMember[]> =>
    membersSeenFrom(controlPlane, this.controlPlanes.known);

  members(): Promise<EtcdMember[]> {
    return this.controlPlanes.any("read etcd's members", this.seenFrom);
  }

  /** The member of the machine at `ip`, if it has one. Throws if that cannot be told. `where` names its host. */
  async memberAt(where: string, ip: string, seen?: EtcdMember[]): Promise<EtcdMember | undefined> {
    const members = seen ?? (await this.members());
    const own = memberOn(members, ip);
    if (own === "unsure") throw new HostError(where, unsureOfMember(members));
    return own === "none" ? undefined : own;
  }

  /** True only if a member with quorum says so right now. */
  async lacksMember(ip: string): Promise<boolean> {
    const members = await this.controlPlanes.round("read etcd's members", this.seenFrom).catch((error: unknown) => {
      if (!(error instanceof HostError)) throw error;
    });
    return !!members && !stillMemberRefusal(members, ip);
  }

  /** Gives a member that looks down a moment, while `isAcceptable` would turn the list down. */
  async settledMembers(isAcceptable: (members: EtcdMember[]) => boolean): Promise<EtcdMember[]> {
    let members: EtcdMember[] = [];
    await pollUntil(SETTLE_MS, async () => (isAcceptable((members = await this.members())) ? undefined : "unsettled"));
    return members;
  }

  /** Throws if the member at `ip` may not leave. `where` names its host. */
  checkMayLeave(where: string, ip: string): Promise<void> {
    return checkSettled(
      where,
      () => this.members(),
      (members) => nodeLeaveRefusal(members, ip),
    );
  }

  checkMayRestart(where: string, ip: string): Promise<void> {
    return checkSettled(
      where,
      () => this.members(),
      (members) => nodeRestartRefusal(members, ip),
    );
  }

  /** Quorum is judged afresh before each try: etcd refuses changes for some seconds after any other. */
  async remove(where: string, { id, ip }: EtcdMember, stayingIps: string[]): Promise<void> {
    await this.checkMayLeave(where, ip);
    const refusal = await this.controlPlanes.any("remove an etcd member", async (controlPlane) => {
      const members = await this.seenFrom(controlPlane);
      const leaver = members.find((member) => member.id === id);
      if (!leaver) return undefined;
      const verdict = mayReset({ action: "remove etcd member", members, leaver });
      if (!verdict.isAllowed) return verdict.explanation;
      const { leader } = await callEtcd<{ leader: string }>(controlPlane, "maintenance/status", {});
      if (leader === id)
        await callEtcd(
          controlPlane,
          "maintenance/transfer-leadership",
          { targetID: successor(members, leaver, stayingIps)!.id },
          ip,
        );
      await callEtcd(controlPlane, "cluster/member/remove", { ID: id });
      return undefined;
    });
    if (refusal) throw new HostError(where, refusal);
  }

  async awaitHealthy(where: string, ip: string): Promise<void> {
    const limit = this.controlPlanes.access.task.timeouts.retry;
    const obstacle = await pollUntil(milliseconds(limit), async () => {
      const member = (await this.members()).find((candidate) => candidate.ip === ip);
      return member?.isHealthy && !member.isLearner ? undefined : `its etcd member was not healthy within ${limit}`;
    });
    if (obstacle)
      throw new HostError(where, {
        problem: "etcd is not well",
        because: obstacle,
        next: `Look at its log in /var/log/pods there, ${RERUN}`,
      });
  }
}

export const isOwnEtcdHealthy = ({ remote, machine }: NodeHost): Promise<boolean> =>
  remote.test(etcdServes(machine.identity.nodeIp));

/** For a Host, which knows of no other control plane. */
export function checkMayRestartItself(controlPlane: NodeHost): Promise<void> {
  const { remote, machine } = controlPlane;
  const limitMs = milliseconds(remote.task.timeouts.retry);
  return checkSettled(
    remote.label,
    () => retrying(limitMs, () => membersSeenFrom(controlPlane, [machine])),
    (members) => nodeRestartRefusal(members, machine.identity.nodeIp),
  );
}
