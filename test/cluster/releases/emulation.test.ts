// An upgrade to the newest release that is checked first, tried under `emulate`, undone, and then finished.
import { expect } from "chai";
import { imageTagsOf } from "../../../provider/config/image-tags";
import { unique } from "../../../provider/config/values/objects";
import { minorOf } from "../../../provider/config/values/versions";
import { h1, h2, h3, h4, h5, h6, LabHost } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { restartedBy, scenario, Scenario } from "../../support/scenario";
import { underLoad } from "../../support/under-load";

const CONTROL_PLANES = [h1, h2, h3];
const EMULATED = `1.${minorOf(PREVIOUS_KUBERNETES)}`;
const etcdOf = (version: string) => imageTagsOf(version).etcd;

/** What each kind of program runs as, which must be the same on every node. */
async function releases({ kube }: Scenario) {
  const tagsIn = (text: string) => unique(text.match(/(?<=:v?)\d[\w.-]*/g) ?? []).join();
  const manifests = async (names: string) =>
    (
      await Promise.all(CONTROL_PLANES.map((host) => host.run(`cd /etc/kubernetes/manifests; grep -h image: ${names}`)))
    ).join("\n");
  const served = await Promise.all(
    CONTROL_PLANES.map(async (host) => {
      const { minor, emulationMinor = minor } = JSON.parse(await kube.through(host).do("get --raw /version")) as Record<
        string,
        string
      >;
      return `1.${emulationMinor}`;
    }),
  );
  return {
    programs: tagsIn(await manifests("kube-*.yaml")),
    actsAs: unique(served).join(),
    etcd: tagsIn(await manifests("etcd.yaml")),
    kubelets: unique((await kube.nodes()).map(({ status }) => status.nodeInfo!.kubeletVersion.slice(1))).join(),
    kubeProxy: tagsIn(await kube.do("get daemonset kube-proxy -n kube-system -o jsonpath={..image}")),
  };
}

const settledAt = (version: string) => ({
  programs: version,
  actsAs: `1.${minorOf(version)}`,
  etcd: etcdOf(version),
  kubelets: version,
  kubeProxy: version,
});
const EMULATING = { ...settledAt(PREVIOUS_KUBERNETES), programs: KUBERNETES };

/** Creates one ConfigMap after another through a worker's own way to the API. Returns the names of those that were confirmed. */
async function startWriting(lab: Scenario, host: LabHost) {
  await lab.kube.do("create namespace writes");
  await lab.kube.do("create rolebinding writer -n writes --clusterrole=edit --serviceaccount=writes:default");
  const token = await eventually("a token", () => lab.kube.do("create token default -n writes --duration=3h"));
  await host.write(
    "/root/writer.sh",
    `for n in $(seq 20000); do
      curl -fs -m 2 -o /dev/null --cacert /etc/kubernetes/pki/ca.crt -H 'Authorization: Bearer ${token}' -H 'Content-Type: application/json' \\
        -d '{"metadata":{"name":"w'$n'"}}' https://127.0.0.1:6444/api/v1/namespaces/writes/configmaps && echo w$n
      sleep 0.5
    done >/root/written`,
  );
  await host.run("systemd-run -q --unit writer bash /root/writer.sh");
  return async () => (await host.run("cat /root/written")).split("\n");
}

scenario(
  `3 + 2 from ${PREVIOUS_KUBERNETES} to ${KUBERNETES}, with a way back`,
  { hosts: 6, versions: [PREVIOUS_KUBERNETES, KUBERNETES] },
  (lab) => {
    const at = (version: string, more: object = {}) => ({ cluster: { version, ...more } });
    const emulating = at(KUBERNETES, { emulate: EMULATED });
    let written: () => Promise<string[]>;

    async function expectNoLostWrite() {
      const confirmed = await written();
      const stored = (await lab.kube.do("get configmaps -n writes -o jsonpath={..name}")).split(" ");
      expect(confirmed.length).to.be.above(10);
      expect(confirmed.filter((name) => !stored.includes(name))).to.deep.equal([]);
    }

    it("starts with a workload and a writer", async () => {
      await lab.up({ ...at(PREVIOUS_KUBERNETES), controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4, w2: h5 } });
      await lab.kube.serve("web", { replicas: 2 });
      written = await startWriting(lab, h5);
    });

    it("runs the new programs as the old release, and restarts nothing else", async () => {
      expect((await lab.edit(emulating).summary()).join(" ")).to.include(
        `This can be undone, by putting version back to ${PREVIOUS_KUBERNETES}, until you take emulate out.`,
      );
      const pods = ["kube-apiserver", "kube-controller", "kube-scheduler"];
      await underLoad(lab, async () =>
        expect(await restartedBy([...CONTROL_PLANES, h4, h5], () => lab.up())).to.deep.equal({
          h1: pods,
          h2: pods,
          h3: pods,
        }),
      );
      expect(await releases(lab)).to.deep.equal(EMULATING);
      await lab.expectSettled("--refresh");
    });

    it("gives a node that joins meanwhile the old release, and backs up as that release", async () => {
      await lab.up({ workers: { ...lab.spec.workers, w3: h6 } });
      expect(await releases(lab)).to.deep.equal(EMULATING);
      await lab.up({ workers: { w1: h4, w2: h5 } });
      const manifest = await h1.run(
        "systemctl start pulumi-kubeadm-backup; tar -xzOf $(ls /var/backups/kubernetes/*.tar.gz | tail -n 1) manifest.json",
      );
      expect(JSON.parse(manifest)).to.include({ kubernetesVersion: PREVIOUS_KUBERNETES });
      expect((await cliIn(lab.stack, "status")).output).to.include(
        `${PREVIOUS_KUBERNETES}, emulated by ${KUBERNETES}: healthy`,
      );
    });

    it("goes back when version is put back, though emulate stays in the program", async () => {
      await underLoad(lab, () => lab.up(at(PREVIOUS_KUBERNETES, { emulate: EMULATED })));
      expect(await releases(lab)).to.deep.equal(settledAt(PREVIOUS_KUBERNETES));
      await expectNoLostWrite();
      await lab.expectSettled("--refresh");
    });

    it("goes back by itself, with etcd as it was, when the first control plane does not come up", async () => {
      const flagged = (value: string) => ({ apiServer: { extraArgs: { "audit-log-maxage": value } } });
      await lab.up(at(PREVIOUS_KUBERNETES, flagged("1")));
      await underLoad(lab, async () =>
        expect(await lab.failedUp(at(KUBERNETES, flagged("soon")))).to.match(
          /invalid argument "soon"[^]*is back, and running/,
        ),
      );
      expect(await releases(lab)).to.deep.equal(settledAt(PREVIOUS_KUBERNETES));
    });

    it("goes forward again after that failure, through a kill", async () => {
      await underLoad(lab, async () => {
        await lab.killUp(emulating, /b: restart kube-apiserver/);
        await lab.up();
      });
      expect(await releases(lab)).to.deep.equal(EMULATING);
    });

    it("finishes once emulate is taken out, and then has no way back", async () => {
      expect((await lab.edit(at(KUBERNETES)).summary()).join(" ")).to.include(`NO WAY BACK to ${PREVIOUS_KUBERNETES}`);
      await underLoad(lab, () => lab.up());
      expect(await releases(lab)).to.deep.equal(settledAt(KUBERNETES));
      await expectNoLostWrite();
      await lab.expectSettled("--refresh");
      expect(await lab.refused(emulating)).to.include("emulate comes too late");
      expect(await lab.refused(at(PREVIOUS_KUBERNETES))).to.include("version cannot go back");
    });
  },
);
