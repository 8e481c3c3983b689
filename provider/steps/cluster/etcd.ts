// Stacked etcd, through its own JSON gateway, which needs neither etcdctl nor a working API server.
import { ETCD_PORTS, httpsUrl } from "../../config/addresses";
import { milliseconds } from "../../config/duration";
import { PKI_DIR } from "../../config/paths";
import { HostError, RERUN, TransientError } from "../../errors";
import { type EtcdMember, leaveRefusal, restartRefusal, successor } from "../../plan/quorum";
import { CURL, lines, type Script, sh } from "../../ssh/script";
import { outlast, retrying } from "../../waiting";
import { attemptOnMember, type ControlPlanes, type Vantage } from "./control-planes";

const PKI = `${PKI_DIR}/etcd`;
/** An election, or a member's restart, is over within this. */
const SETTLE_MS = 6000;

interface ListedMember {
  ID: string;
  name?: string;
  peerURLs: string[];
  isLearner?: boolean;
}

const etcdCurl = (ip: string, path: string, seconds: number): Script =>
  sh`${CURL} -m ${seconds} --connect-timeout 2 --cacert ${PKI}/ca.crt --cert ${PKI}/healthcheck-client.crt --key ${PKI}/healthcheck-client.key ${httpsUrl(ip, ETCD_PORTS.client) + path}`;

export const isEtcdHealthy = (ip: string): Script => sh`${etcdCurl(ip, "/health", 4)} | grep -q '"health":"true"'`;

async function call<T>(vantage: Vantage, path: string, body: object, ip = vantage.machine.identity.nodeIp): Promise<T> {
  const { code, stdout, stderr } = await attemptOnMember(
    vantage,
    sh`${etcdCurl(ip, `/v3/${path}`, 8)} -d ${JSON.stringify(body)}`,
  );
  const answer = (code === 0 && stdout.startsWith("{") ? JSON.parse(stdout) : { message: stderr || stdout }) as T & {
    message?: string;
  };
  if (answer.message === undefined) return answer;
  const because = code === 28 ? "etcd does not answer, as when it has lost quorum" : answer.message.trim();
  throw new TransientError(vantage.remote.label, {
    problem: "etcd failed",
    because,
    next: `Look at its log in /var/log/pods, ${RERUN}`,
  });
}

const ipOf = ({ peerURLs }: ListedMember): string => new URL(peerURLs[0]!).hostname.replace(/^\[|\]$/g, "");

/** As one member last knew them, which needs no quorum. None if it is down. */
export const rememberedPeers = (vantage: Vantage): Promise<string[]> =>
  call<{ members: ListedMember[] }>(vantage, "cluster/member/list", {}).then(
    ({ members }) => members.map(ipOf),
    () => [],
  );

/** A linearizable read, which only a member with quorum answers. */
async function membersSeenFrom(vantage: Vantage): Promise<EtcdMember[]> {
  const { members } = await call<{ members: ListedMember[] }>(vantage, "cluster/member/list", { linearizable: true });
  const probes = members.map((member) => sh`${isEtcdHealthy(ipOf(member))} && echo ${member.ID} &`);
  const healthy = (await attemptOnMember(vantage, lines([...probes, sh`wait`]))).stdout.split("\n");
  return members.map((member) => ({
    id: member.ID,
    name: member.name || ipOf(member),
    ip: ipOf(member),
    isLearner: member.isLearner ?? false,
    isHealthy: healthy.includes(member.ID),
  }));
}

export class Etcd {
  constructor(private readonly controlPlanes: ControlPlanes) {}

  members(): Promise<EtcdMember[]> {
    return this.controlPlanes.any("read etcd's members", membersSeenFrom);
  }

  /** True only if a member with quorum says so right now. */
  async lacksMember(ip: string): Promise<boolean> {
    const members = await this.controlPlanes.round("read etcd's members", membersSeenFrom).catch((error: unknown) => {
      if (!(error instanceof HostError)) throw error;
    });
    return !!members && !members.some((member) => member.ip === ip);
  }

  /** Gives a member that looks down a moment, while `isAcceptable` would turn the list down. */
  async settledMembers(isAcceptable: (members: EtcdMember[]) => boolean): Promise<EtcdMember[]> {
    let members: EtcdMember[] = [];
    await outlast(SETTLE_MS, async () => (isAcceptable((members = await this.members())) ? undefined : "unsettled"));
    return members;
  }

  /** Throws if the member at `ip` may not leave. `where` names its host. */
  checkMayLeave(where: string, ip: string): Promise<void> {
    return this.check(where, ip, leaveRefusal);
  }

  checkMayRestart(where: string, ip: string): Promise<void> {
    return this.check(where, ip, restartRefusal);
  }

  private async check(where: string, ip: string, judge: typeof leaveRefusal): Promise<void> {
    const refusalIn = (members: EtcdMember[]): ReturnType<typeof judge> => {
      const member = members.find((candidate) => candidate.ip === ip);
      return member && judge(members, member);
    };
    const refusal = refusalIn(await this.settledMembers((members) => !refusalIn(members)));
    if (refusal) throw new HostError(where, refusal);
  }

  /** Quorum is judged afresh before each try: etcd refuses changes for some seconds after any other. */
  async remove(where: string, { id, ip }: EtcdMember, stayingIps: string[]): Promise<void> {
    await this.checkMayLeave(where, ip);
    const refusal = await this.controlPlanes.any("remove an etcd member", async (vantage) => {
      const members = await membersSeenFrom(vantage);
      const leaver = members.find((member) => member.id === id);
      const refused = leaver && leaveRefusal(members, leaver);
      if (!leaver || refused) return refused;
      const { leader } = await call<{ leader: string }>(vantage, "maintenance/status", {});
      if (leader === id)
        await call(
          vantage,
          "maintenance/transfer-leadership",
          { targetID: successor(members, leaver, stayingIps)!.id },
          ip,
        );
      await call(vantage, "cluster/member/remove", { ID: id });
      return undefined;
    });
    if (refusal) throw new HostError(where, refusal);
  }

  async awaitHealthy(where: string, ip: string): Promise<void> {
    const limit = this.controlPlanes.access.operation.timeouts.retry;
    const obstacle = await outlast(milliseconds(limit), async () => {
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

export const isOwnEtcdHealthy = ({ remote, machine }: Vantage): Promise<boolean> =>
  remote.test(isEtcdHealthy(machine.identity.nodeIp));

/** For a Host, which knows of no other control plane. */
export async function checkMayRestartItself(vantage: Vantage): Promise<void> {
  const { remote, machine } = vantage;
  const limitMs = milliseconds(remote.operation.timeouts.retry);
  let refusal: ReturnType<typeof restartRefusal>;
  await outlast(SETTLE_MS, async () => {
    const members = await retrying(limitMs, () => membersSeenFrom(vantage));
    const own = members.find(({ ip }) => ip === machine.identity.nodeIp);
    return (refusal = own && restartRefusal(members, own))?.problem;
  });
  if (refusal) throw new HostError(remote.label, refusal);
}
