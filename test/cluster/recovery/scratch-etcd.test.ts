// scripts/scratch-etcd.sh against real etcd members, in a network namespace of their own.
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { imageTagsOf } from "../../../provider/config/image-tags";
import { functionsOf } from "../../../provider/scripts/script";
import { removeTree } from "../../lab/build/cache";
import { buildRoots } from "../../lab/build/roots";
import { buildEtcd } from "../../lab/build/upstream";
import { attempt } from "../../lab/exec";
import { IS_CURRENT, KUBERNETES } from "../../lab/releases";
import { PARTS_ROOT } from "../../lab/settings";

/** Starts $size members, writes 30 keys, and leaves the numbers of the leader and of a follower in files. */
const CLUSTER = `ip link set lo up; all=$(for n in $(seq $size); do echo m$n=https://192.0.2.$n:2380; done | paste -sd,)
  for n in $(seq $size); do
    take_address https://192.0.2.$n:2380
    start_etcd m$n --listen-peer-urls https://192.0.2.$n:2380 --initial-advertise-peer-urls https://192.0.2.$n:2380 \\
      --listen-client-urls http://192.0.2.$n:2379 --advertise-client-urls http://192.0.2.$n:2379 \\
      --initial-cluster $all --snapshot-count 10 --election-timeout 3000
  done
  trap stop_all EXIT
  on() { n=$1; shift; etcdctl --endpoints 192.0.2.$n:2379 "$@"; }
  for key in $(seq 30); do on 1 --dial-timeout 60s --command-timeout 60s put key-$key yes >/dev/null; done
  for n in $(seq $size); do
    on $n get key-30 >/dev/null
    if curl -s --noproxy '*' 192.0.2.$n:2379/metrics | grep -q '^etcd_server_is_leader 1'; then echo $n >leader; else echo $n >follower; fi
  done`;

describe("a snapshot of a survivor", () => {
  let dir: string;
  let programs: string;
  const run = (script: string) =>
    attempt(["unshare", "-n", "sh", "-eu"], {
      input: `cd ${dir}; PATH=${programs}:/usr/sbin:/usr/bin\n${functionsOf("scratch-etcd").text}\n${script}`,
    });
  const snapshotOf = (role: string) =>
    run(`n=$(cat ${role}); mkdir work-$n; cd work-$n
      snapshot_survivor ../m$n/member https://192.0.2.$n:2380 saved.db >&2; etcdctl get --prefix --keys-only key-; cat log-end`);

  beforeEach(async () => {
    dir = mkdtempSync(join(tmpdir(), "scratch-etcd-"));
    programs = IS_CURRENT ? await buildEtcd(imageTagsOf(KUBERNETES).etcd) : join(dir, "bin");
    if (IS_CURRENT) return;
    await buildRoots();
    await run(`mkdir bin; ln -s ${PARTS_ROOT}/usr/bin/etcd* bin/`);
  });
  afterEach(() => removeTree(dir));

  for (const size of [3, 5])
    it(`has the writes that one of ${size} members had logged, and not yet seen committed`, async () => {
      const made = await run(`size=${size}; ${CLUSTER}
        for n in $(seq $size); do [ $n = "$(cat leader)" ] || kill -KILL "$(cat m$n.pid)"; done
        ! on "$(cat leader)" --command-timeout 1s put key-unsure yes`);
      expect(made.code, made.output).to.equal(0);
      const [ofLeader, ofFollower] = [await snapshotOf("leader"), await snapshotOf("follower")];
      expect(ofLeader.stdout.match(/key-\S+/g), ofLeader.output)
        .to.have.length(31)
        .and.include("key-unsure");
      expect(ofFollower.stdout.match(/key-\S+/g), ofFollower.output).to.have.length(30);
      expect(ofLeader.stdout).to.match(/^lastindex: \d+, lastterm: \d+$/m);
    });

  it("fails with etcd's own words if the data is damaged", async () => {
    await run(`size=3; ${CLUSTER}`);
    await run("rm m$(cat leader)/member/snap/db");
    const { code, output } = await snapshotOf("leader");
    expect(code).to.equal(1);
    expect(output).to.match(/etcd does not start on this data:\n.*(panic|fatal)/);
  });
});
