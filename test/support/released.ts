// Boots a cluster from what a release stored.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import {
  FIXTURE_KUBERNETES,
  fixtureDir,
  specOfRelease,
  fixtureState,
  HOST_PATHS,
  importState,
  KEY_VARIABLE,
  type Release,
} from "../fixtures/fixture";

import { h1, h2, h3 } from "../lab/host";
import { privateKey } from "../lab/lab";
import { eventually } from "../lab/wait";
import { Kube, on } from "./kube";
import { reachesApi, restartedBy, scenario, sshLogins } from "./scenario";
import { startPinging } from "./traffic";

export function describeRelease(release: Release): void {
  scenario(`the cluster in the fixture ${release}`, { hosts: 3, versions: [FIXTURE_KUBERNETES] }, (lab) => {
    it("runs from its hosts' files, with an empty preview and no restart", async () => {
      lab.stack.env[KEY_VARIABLE] = privateKey();
      // This brings the software, which the fixture leaves out.
      await lab.up(specOfRelease(release));
      for (const host of [h1, h2]) {
        await host.write("/root/files", readFileSync(join(fixtureDir(release), `${host.name}.tar.gz`), "base64"));
        await host.run(
          `systemctl stop kubelet; pkill -STOP -x etcd || true; cd /; rm -rf ${HOST_PATHS}; base64 -d /root/files | tar -xz`,
        );
      }
      for (const host of [h1, h2]) await host.reboot();
      await importState(lab.stack, fixtureState(release));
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

    it("has its nodes follow the list of peers once another joins, and loses no packet to that", async () => {
      await lab.kube.serve("web", on(h2));
      const address = await lab.kube.do("get pods -l app=web -o jsonpath={.items[0].status.podIP}");
      const stop = await startPinging(h1, address);
      await lab.up(specOfRelease(release, { w: h2, x: h3 }));
      const { sent, lost } = await stop();
      expect([sent > 100, lost]).to.deep.equal([true, 0]);
      expect(await lab.kube.fetchPod(address, h3)).to.equal("hello");
      const logins = await sshLogins(h2);
      await lab.up(specOfRelease(release));
      expect([await sshLogins(h2), await h2.run("ip route show proto 107 | wc -l")]).to.deep.equal([logins, "1"]);
      await lab.expectSettled("--refresh");
    });

    it("is restored from its backup", async () => {
      const restore = { id: "old", from: { localPath: join(fixtureDir(release), "backup.tar.gz") } };
      await lab.up({ cluster: { ...lab.spec.cluster, restore } });
      expect(await lab.kube.do("get configmap marker -o jsonpath={.data.kept}")).to.equal("yes");
      await lab.expectSettled("--refresh");
    });
  });
}
