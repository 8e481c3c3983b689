// A fake of etcd's JSON gateway.
import { addressOf, etcdServes, type FakeHost, hostOf, runsPod, type World } from "./world";

const idOf = (name: string) => `10${name.slice(1)}`;

const spaceOf = ({ etcdSpace }: World, { name }: FakeHost) => ({
  dbSize: String(etcdSpace?.large.includes(name) ? 2 ** 31 : 4096),
  dbSizeInUse: "4096",
  errors: etcdSpace?.hasAlarm ? ["memberID:101 alarm:NOSPACE "] : undefined,
});

/** Undefined if the member gives no answer. */
export function callEtcd(world: World, host: FakeHost, path: string, body: string): object | undefined {
  const { linearizable, ID } = JSON.parse(body) as { linearizable?: boolean; ID?: string };
  const needsQuorum = path === "cluster/member/list" ? linearizable : path !== "maintenance/status";
  if (!(needsQuorum ? etcdServes(world, host) : runsPod(host, "etcd"))) return undefined;
  const header = { member_id: idOf(host.name), revision: "7" };
  if (path === "cluster/member/remove") {
    world.events.push(...world.etcd.filter((name) => idOf(name) === ID).map((name) => `${name}: leave etcd`));
    world.etcd = world.etcd.filter((name) => idOf(name) !== ID);
  }
  const leader = idOf(world.etcd.find((name) => hostOf(world, name).isUp) ?? "h0");
  const members = world.etcd.map((name) => ({ ID: idOf(name), name, peerURLs: [`https://${addressOf(name)}:2380`] }));
  return {
    header,
    ...{ "cluster/member/list": { members }, "maintenance/status": { leader, ...spaceOf(world, host) } }[path],
  };
}
