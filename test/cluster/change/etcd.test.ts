import { randomBytes } from "node:crypto";
import { expect } from "chai";
import { h1, h2, h3, LabHost } from "../../lab/host";
import { configMap } from "../../support/manifests";
import { expectMarker, writeMarker } from "../../support/marker";
import { ETCDCTL, etcdMembers, restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";
const QUOTA = 32 * 2 ** 20;
const hosts = [h1, h2, h3];

async function statusOf(host: LabHost) {
  const [{ Status }] = JSON.parse(
    await host.run(`${ETCDCTL} endpoint status -w json | sed -E 's/"(member_id|leader)":([0-9]+)/"\\1":"\\2"/g'`),
  ) as [{ Status: { header: { member_id: string }; leader: string; dbSize: number; errors?: string[] } }];
  return Status;
}

scenario("etcd on three control planes", { hosts: 3 }, (lab) => {
  const etcd = { extraArgs: [`--quota-backend-bytes=${QUOTA}`], dataDir: "/var/first/etcd" };
  const write = (count: number) =>
    lab.kube.run(
      ["apply", "--server-side", "-f", "-"],
      JSON.stringify(
        configMap("default", "filler", { text: randomBytes(400_000).toString("hex"), count: String(count) }),
      ),
    );

  it("starts in its own folder, and a refresh reports its size", async () => {
    await lab.up({ cluster: { etcd }, controlPlanes: { a: h1, b: h2, c: h3 } });
    await writeMarker(lab.kube);
    for (const host of hosts)
      expect(await host.run("ls -d /var/first/etcd/member /var/lib/etcd/member 2>/dev/null || true")).to.equal(
        "/var/first/etcd/member",
      );
    expect((await lab.stack.run("refresh", "--yes", "--skip-preview")).output).to.match(
      /etcd: [\d.]+ MiB of 32 MiB, \d+% unused, no alarm/,
    );
  });

  it("comes back from its quota, smaller and with its data, and the leader is defragmented last", async () => {
    let failure = "";
    for (let count = 0; count < 200 && !failure; count++)
      await write(count).catch((error: Error) => (failure = error.message));
    expect(failure).to.include("database space exceeded");
    const before = await Promise.all(hosts.map(statusOf));
    const output = await lab.up({}, "--refresh");
    const after = await Promise.all(hosts.map(statusOf));
    for (const { dbSize, errors } of after) expect([dbSize < QUOTA / 4, errors]).to.deep.equal([true, undefined]);
    const order = [...output.matchAll(/\b([abc]): defragment etcd/g)].map(
      ([, name]) => hosts["abc".indexOf(name!)]!.address,
    );
    expect(order).to.have.members(hosts.map(({ address }) => address));
    expect(order.at(-1)).to.equal(
      hosts[before.findIndex(({ header, leader }) => header.member_id === leader)]!.address,
    );
    await write(0);
    await expectMarker(lab.kube);
    await lab.expectSettled("--refresh");
  });

  it("refuses a folder that holds other data, and leaves etcd running", async () => {
    await h1.run("mkdir -p /var/second/member");
    let output = "";
    const restarted = await restartedBy(
      hosts,
      async () => (output = await lab.failedUp(lab.withCluster({ etcd: { ...etcd, dataDir: "/var/second" } }))),
    );
    expect(output).to.include("/var/second/member holds other etcd data");
    expect(restarted).to.deep.equal({});
    await h1.run("rmdir /var/second/member");
  });

  it("moves one member at a time, through a power cut, and takes resources, probes and volumes", async () => {
    const ids = (await Promise.all(hosts.map(statusOf))).map(({ header }) => header.member_id);
    const edit = lab.withCluster({
      etcd: {
        ...etcd,
        dataDir: "/var/second",
        resources: { requests: { cpu: "150m" } },
        probes: { liveness: { failureThreshold: 11 } },
        extraVolumes: [{ name: "logs", hostPath: "/var/log/etcd", mountPath: "/logs", pathType: "DirectoryOrCreate" }],
        extraArgs: [...etcd.extraArgs, "--log-outputs=/logs/etcd.log"],
      },
    });
    const run = lab.edit(edit).start(...UP);
    await run.printed(/\bb: move etcd's data/);
    await h2.run("timeout 120 sh -c 'until [ -e /var/second/member ]; do sleep 0.05; done'");
    await Promise.all([h2.reboot(), run.kill()]);
    await lab.stack.cancel();
    await lab.up(edit);
    expect((await Promise.all(hosts.map(statusOf))).map(({ header }) => header.member_id)).to.deep.equal(ids);
    for (const host of hosts)
      expect(
        await host.run("ls -d /var/first/etcd/member /var/second/member /var/log/etcd/* 2>/dev/null || true"),
      ).to.equal("/var/log/etcd/etcd.log\n/var/second/member");
    expect(await h3.run("cat /etc/kubernetes/manifests/etcd.yaml"))
      .to.include("150m")
      .and.include("failureThreshold: 11");
    await expectMarker(lab.kube);
    await lab.expectSettled("--refresh");
  });

  it("erases that folder's data on a control plane that leaves, which can then join again", async () => {
    await h3.run("touch /var/second/other");
    await lab.up({ controlPlanes: { a: h1, b: h2 } });
    expect(await h3.run("ls /var/second")).to.equal("other");
    await lab.up({ controlPlanes: { a: h1, b: h2, c: h3 } });
    expect(await etcdMembers(h3)).to.deep.equal(["h1", "h2", "h3"]);
  });
});
