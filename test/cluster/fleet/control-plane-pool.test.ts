import { expect } from "chai";
import { h1, h2, h5 } from "../../lab/host";
import { cliIn } from "../../support/cli";
import { startCloud } from "../../support/cloud";
import { expectMarker, writeMarker } from "../../support/marker";
import { code } from "../../support/program";
import { etcdMembers, leftovers, scenario } from "../../support/scenario";
import { API_OF_NODE, startCalling } from "../../support/traffic";

scenario("a pool of control planes that makes its machines", { hosts: 1 }, (lab) => {
  const machine = code(`({ name, index, zone, spec }) => {
    const made = vm(name, { number: index + (spec.size === "small" ? 2 : 5), zone });
    return { host: made.address, instanceId: made.id };
  }`);
  const pool = (size: string, zones: string[]) => ({
    pools: {
      cp: { role: "controlPlane", replicas: 3, zones, machine, machineSpec: { size }, kubelet: { maxPods: 42 } },
    },
  });
  const zonesOfNodes = () =>
    lab.kube.do(
      "get nodes -l node-role.kubernetes.io/control-plane -o jsonpath={..labels.topology\\.kubernetes\\.io/zone}",
    );
  const deleted: Record<string, string> = {};

  it("spreads them over its zones, and `status` warns of a zone with etcd's majority", async () => {
    const before = await startCloud(async (host) => (deleted[host.name] = await leftovers(host)));
    await lab.up({ before, controlPlanes: {}, workers: { w: h1 }, ...pool("small", ["a", "b"]) });
    expect(await etcdMembers(h2)).to.deep.equal(["h2", "h3", "h4"]);
    expect(await zonesOfNodes()).to.equal("a b a");
    expect((await lab.stack.outputs()).cp).to.include({ replicas: 3, ready: true });
    expect(await h2.run("grep maxPods /var/lib/kubelet/config.yaml")).to.equal("maxPods: 42");
    const { code: exit, output } = await cliIn(lab.stack, "status");
    expect(output).to.include("the zone a holds 2 of etcd's 3 members");
    expect(exit).to.equal(0);
    await lab.expectSettled();
  });

  it("replaces them when machineSpec changes, and the API stays up", async () => {
    await writeMarker(lab.kube);
    expect((await lab.edit(pool("large", ["a", "b", "c"])).summary()).join(" ")).to.include("The API stays up.");
    const stop = await startCalling(h1, "api", `--retry 3 --retry-all-errors --retry-delay 1 ${API_OF_NODE}`, 5);
    await lab.up();
    const { failures, total, gapSeconds } = await stop();
    console.log(`      API: ${failures.length} of ${total} failed, longest gap ${gapSeconds.toFixed(1)} s.`);
    expect(failures).to.deep.equal([]);
    expect(await etcdMembers(h5)).to.deep.equal(["h5", "h6", "h7"]);
    expect(deleted).to.deep.equal({ h2: "", h3: "", h4: "" });
    expect(await zonesOfNodes()).to.equal("a b c");
    await expectMarker(lab.kube);
    expect((await cliIn(lab.stack, "status")).output)
      .to.include("healthy")
      .and.not.include("Warnings");
    await lab.expectSettled("--refresh");
  });
});
