// Each kind of risk, as `status --upgrade` finds it and as it stops a run.
import { randomBytes } from "node:crypto";
import { expect } from "chai";
import { imageTagsOf } from "../../../provider/config/image-tags";
import { unique } from "../../../provider/config/values/objects";
import { pushEtcdImage } from "../../lab/build/images";
import { h1, h2, h3, LabHost } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { BUSYBOX_IMAGE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { on } from "../../support/kube";
import { restartedBy, scenario } from "../../support/scenario";

const BETA = "networking.k8s.io/v1beta1";
const HOSTS = [h1, h2, h3];
const serviceCidr = {
  apiVersion: BETA,
  kind: "ServiceCIDR",
  metadata: { name: "more" },
  spec: { cidrs: ["10.120.0.0/24"] },
};
const addon = `new Addon("ranges", { cluster, manifests: [${JSON.stringify(JSON.stringify(serviceCidr))}] });`;
const QUOTA = 64 * 2 ** 20;
const settings = {
  apiServer: { extraArgs: { "runtime-config": `${BETA}=true` } },
  etcd: { extraArgs: { "quota-backend-bytes": QUOTA } },
};

/** The lab's hosts share their kernel and disk with the outer machine, so a stand-in answers for these. */
const standIn = (host: LabHost, name: string, script: string) =>
  host.run(
    `mkdir -p /usr/local/sbin; printf '#!/bin/sh\\n%s\\n' '${script}' >/usr/local/sbin/${name}; chmod +x /usr/local/sbin/${name}`,
  );

const filesOn = () =>
  Promise.all(
    HOSTS.map((host) =>
      host.run(
        "ls /opt/pulumi-kubeadm; cat /etc/kubernetes/manifests/* /etc/containerd/config.toml 2>/dev/null | sha256sum",
      ),
    ),
  );

scenario(
  `the risks of going from ${PREVIOUS_KUBERNETES} to ${KUBERNETES}`,
  { hosts: 3, versions: [PREVIOUS_KUBERNETES, KUBERNETES] },
  (lab) => {
    const at = (version: string, more: object = {}) => ({ cluster: { ...settings, version, ...more } });

    async function foundByStatus() {
      const { code, stdout } = await cliIn(lab.stack, "status", "--upgrade", KUBERNETES, "--json");
      const { ready, clusters } = JSON.parse(stdout) as {
        ready: boolean;
        clusters: { risks: { id: string; problem: string }[] }[];
      };
      expect(code).to.equal(ready ? 0 : 1);
      return Object.fromEntries(clusters[0]!.risks.map(({ id, problem }) => [id, problem]));
    }

    async function foundByRun(more: object = {}) {
      const before = await filesOn();
      let output = "";
      expect(await restartedBy(HOSTS, async () => (output = await lab.failedUp(at(KUBERNETES, more))))).to.deep.equal(
        {},
      );
      expect(await filesOn()).to.deep.equal(before);
      return unique(output.match(/(?<=^ +- )\w+\/\S+(?=: )/gm) ?? []);
    }

    it("finds none in a new cluster", async () => {
      await lab.up({ ...at(PREVIOUS_KUBERNETES), controlPlanes: { a: h1 }, workers: { w1: h2, w2: h3 } });
      await lab.kube.serve("web", { replicas: 2 });
      await lab.kube.budget("web", 1);
      expect(await foundByStatus()).to.deep.equal({});
      expect((await cliIn(lab.stack, "status", "--upgrade", `v${KUBERNETES}`)).output).to.include("no risk was found");
    });

    it("asks an etcd that is newer than its table about its flags, and does not restart it", async () => {
      const tag = "3.6.99-0";
      await pushEtcdImage(imageTagsOf(PREVIOUS_KUBERNETES).etcd, tag);
      const etcd = { imageTag: tag, extraArgs: { ...settings.etcd.extraArgs, "snapshot-cuont": 5 } };
      let output = "";
      expect(
        await restartedBy(HOSTS, async () => (output = await lab.failedUp(lab.withCluster({ etcd })))),
      ).to.deep.equal({});
      expect(output)
        .to.include('Did you mean "snapshot-count"?')
        .and.match(/would not start: flag provided but not defined: -snapshot-cuont/);
      await lab.up();
    });

    it("finds each kind, and the run stops with nothing changed", async () => {
      await lab.up({ after: addon });
      await lab.kube.do(`get --raw /apis/${BETA}/ipaddresses`);
      await lab.kube.budget("web", 2);
      await lab.kube.serve("pinned", on(h2));
      await lab.kube.do(`run lone --image ${BUSYBOX_IMAGE} -- sleep 3600`);
      await eventually("the lone pod to be placed", () => lab.kube.do("get pod lone -o jsonpath={.spec.nodeName}"));
      await standIn(h2, "uname", '[ "$1" != -r ] && exec /usr/bin/uname "$@"; echo 4.18.0-553.el8');
      await standIn(h3, "df", '/usr/bin/df "$@" | sed -E "s,^(/opt +)[0-9]+$,\\1 99,"');
      await standIn(h3, "containerd", "echo containerd github.com/containerd/containerd/v2 v2.2.1");
      const blob = randomBytes(384 * 1024).toString("base64");
      for (let count = 0; count * blob.length < QUOTA * 0.8; count++)
        await lab.kube.run(
          ["create", "-f", "-"],
          JSON.stringify({
            apiVersion: "v1",
            kind: "ConfigMap",
            metadata: { name: `ballast-${count}` },
            data: { blob },
          }),
        );

      const found = await foundByStatus();
      expect(found).to.have.all.keys([
        "api/servicecidrs.v1beta1.networking.k8s.io",
        "api/ipaddresses.v1beta1.networking.k8s.io",
        "budget/default/web",
        "pod/default/pinned",
        "pod/default/lone",
        "kernel/4.18",
        "disk/w2/opt",
        "containerd/2.2.1",
        "etcd/space",
      ]);
      expect(found["api/servicecidrs.v1beta1.networking.k8s.io"]).to.include("the Addon ranges holds");
      expect(await foundByRun()).to.have.members(Object.keys(found));
    });

    it("leaves out what acceptRisks lists, and judges the cgroup version by the same edit's settings", async () => {
      await standIn(h2, "stat", '[ "$*" != "-f -c %T /sys/fs/cgroup" ] && exec /usr/bin/stat "$@"; echo tmpfs');
      const acceptRisks = [
        "api",
        "budget/default/web",
        "pod/default",
        "kernel",
        "disk/w2",
        "containerd/2.2.1",
        "etcd/space",
      ];
      const nodeDefaults = { kubelet: { failCgroupV1: true } };
      expect(await foundByRun({ acceptRisks, nodeDefaults })).to.deep.equal(["cgroup/v1"]);
    });
  },
);
