import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { FIXTURE_DIR, fixtureSpec, fixtureState, HOST_PATHS, importState, KEY_VARIABLE } from "../fixtures/fixture";
import { h1, h2 } from "../lab/host";
import { privateKey } from "../lab/lab";
import { eventually } from "../lab/wait";
import { Kube } from "../support/kube";
import { reachesApi, restartedBy, scenario } from "../support/scenario";

scenario("a cluster that an earlier release stored", { hosts: 2 }, (lab) => {
  it("runs from its hosts' files, with an empty preview and no restart", async () => {
    lab.stack.env[KEY_VARIABLE] = privateKey();
    // This brings the software, which the fixture leaves out.
    await lab.up(fixtureSpec());
    for (const host of [h1, h2]) {
      await host.write("/root/files", readFileSync(join(FIXTURE_DIR, `${host.name}.tar.gz`), "base64"));
      await host.run(
        `systemctl stop kubelet; pkill -STOP -x etcd || true; cd /; rm -rf ${HOST_PATHS}; base64 -d /root/files | tar -xz`,
      );
    }
    for (const host of [h1, h2]) await host.reboot();
    await importState(lab.stack, fixtureState());
    lab.kube = await Kube.of(lab.stack);
    await reachesApi(h2);
    await eventually("the controllers", () => h1.succeeds("pgrep kube-scheduler && pgrep kube-controller"));
    await lab.expectSettled("--refresh");
    const restarted = await restartedBy([h1, h2], () => lab.up({}, "--refresh"));
    expect(
      Object.values(restarted)
        .flat()
        .filter((name) => name !== "coredns"),
    ).to.deep.equal([]);
  });

  it("is restored from its backup", async () => {
    const restore = { id: "old", from: { localPath: join(FIXTURE_DIR, "backup.tar.gz") } };
    await lab.up({ cluster: { ...lab.spec.cluster, restore } });
    expect(await lab.kube.do("get configmap marker -o jsonpath={.data.kept}")).to.equal("yes");
    await lab.expectSettled("--refresh");
  });
});
