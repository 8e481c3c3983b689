import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import ts from "typescript";
import { h1, h2, type LabHost } from "../../lab/host";
import { labSettings, privateKey } from "../../lab/lab";
import { KEY_FILE, REGISTRY, SERVICES_ADDRESS } from "../../lab/settings";
import { cli } from "../../support/cli";
import { Kube } from "../../support/kube";
import { startProxy } from "../../support/proxy";
import { startPrivateRegistry } from "../../support/registry";
import { restartedBy, scenario } from "../../support/scenario";
import { Stack } from "../../support/stack";

/** In every secret of the program. */
const WORD = "Sesame";
const MIRRORS = "/etc/containerd/certs.d";
const TIMER = "/etc/systemd/system/pulumi-kubeadm-backup.timer";

/** All that the program has put on a host. */
const settingsOn = (host: LabHost) =>
  host.run(`sha256sum /etc/containerd/config.toml ${MIRRORS}/*/hosts.toml /etc/hosts /etc/kubernetes/note ${TIMER} \
    /etc/pulumi-kubeadm/{backup.sh,host.sh,proxy.env,trusted-cas.pem} /usr/local/share/ca-certificates/* \
    /etc/kubernetes/manifests/* /var/lib/kubelet/config.yaml /etc/systemd/system/{kubelet,containerd}.service.d/* 2>/dev/null || true`);

scenario("a cluster of our own, adopted by programs that say less", { hosts: 2 }, (lab) => {
  const hosts = [h1, h2];
  const backup = {
    directory: "/var/backups/it's ours",
    schedule: "yearly",
    keep: 3,
    upload: `true '${WORD}'`,
    encryptTo: false,
  };
  const bare = { install: { registries: null, containerdConfig: null }, kubeProxy: {} };
  let built: string[];

  const snapshot = async () => [
    ...(await Promise.all(hosts.map(settingsOn))),
    await lab.kube.do("get configmap kube-proxy -n kube-system -o jsonpath={.data}"),
    await lab.kube.do("get nodes -o jsonpath={.items[*].metadata.labels}{.items[*].spec}"),
  ];

  async function loseState(name: string) {
    lab.stack.remove();
    lab.stack = await Stack.create(name);
  }

  async function expectUntouched(action: () => Promise<unknown>) {
    expect(await restartedBy(hosts, action)).to.deep.equal({});
    expect(await snapshot()).to.deep.equal(built);
    await lab.expectSettled("--refresh");
  }

  it("is built with all that a program can put on a machine", async () => {
    const proxy = await startProxy(`proxy${WORD}`, /^$/);
    const registry = await startPrivateRegistry("images.closed.test", `registry${WORD}`);
    await lab.up({
      cluster: {
        install: {
          registries: { "private.example": { mirrors: [registry.url], username: "lab", password: `registry${WORD}` } },
          trustedCAs: [registry.authority],
          proxy: { https: proxy.url, noProxy: [SERVICES_ADDRESS] },
        },
        backup,
        kubeProxy: { ...labSettings().kubeProxy, iptables: { syncPeriod: "41s" } },
        probes: { liveness: { failureThreshold: 9 } },
        scheduler: { extraArgs: ["--v=1"], resources: { requests: { cpu: "111m" } } },
        controlPlane: { files: { "/etc/kubernetes/note": { content: WORD, mode: "0640", mountInto: ["apiServer"] } } },
        nodeDefaults: { hostAliases: { "db.example": "192.0.2.5" }, kubelet: { maxPods: 50 }, labels: { tier: "any" } },
      },
      controlPlanes: { cp: h1 },
      workers: {
        w: {
          host: h2,
          kubelet: { failSwapOn: false },
          kubeletExtraArgs: ["--v=1"],
          taints: [{ key: "spare", effect: "PreferNoSchedule" }],
        },
      },
    });
    built = await snapshot();
  });

  it("loses nothing to the program that discover prints", async () => {
    const { code, stdout } = await cli("discover", "-i", KEY_FILE, `ops@${h1.address}`);
    expect(code).to.equal(0);
    expect(stdout).to.include(`http://${REGISTRY}`).and.include(backup.directory).and.not.include(WORD);
    for (const name of ["install.source", "install.proxy", "backup.upload", "/etc/kubernetes/note", "maxPods"])
      expect(stdout).to.match(new RegExp(`^//.*${name}`, "m"));
    await loseState("discovered");
    writeFileSync(
      join(lab.stack.dir, "index.js"),
      ts.transpile(stdout, { module: ts.ModuleKind.CommonJS, target: ts.ScriptTarget.ES2022 }),
    );
    await lab.stack.run("config", "set", "--secret", "sshKey", "--", privateKey());
    await expectUntouched(async () => {
      await lab.stack.up();
      await lab.stack.up("--refresh");
      lab.kube = await Kube.of(lab.stack);
    });
  });

  it("loses nothing to a bare program, with adopt or after it", async () => {
    await loseState("bare");
    await expectUntouched(async () => {
      await lab.up({ cluster: { ...bare, adopt: true }, workers: { w: h2 }, cni: false });
      await lab.up({ cluster: bare }, "--refresh");
    });
  });

  it("loses only what the program names and then takes out", async () => {
    const registries = { "registry.k8s.io": null, "private.example": { mirrors: ["https://other.example"] } };
    const restarted = await restartedBy(hosts, async () => {
      await lab.up({ cluster: { ...bare, install: { ...bare.install, registries }, backup: { directory: "/srv/b" } } });
      expect(await h1.run("cat /etc/pulumi-kubeadm/backup.sh"))
        .to.include("/srv/b")
        .and.include(WORD);
      expect(await h2.run(`cat ${MIRRORS}/private.example/hosts.toml`)).to.include("other.example");
      await lab.up({ cluster: bare });
    });
    expect(restarted).to.deep.equal({});
    expect(await h1.run(`cat ${TIMER} /etc/pulumi-kubeadm/backup.sh`))
      .to.include("OnCalendar=hourly")
      .and.not.include(WORD);
    expect(await h2.run(`ls ${MIRRORS}/*/hosts.toml`)).to.equal(`${MIRRORS}/registry.k8s.io/hosts.toml`);
  });
});
