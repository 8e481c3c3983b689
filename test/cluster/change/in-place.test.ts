import { expect } from "chai";
import { h1, h2, h3 } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { startEtcd } from "../../support/etcd";
import { on } from "../../support/kube";
import { code } from "../../support/program";
import { commandLine, ETCDCTL, restartedBy, scenario } from "../../support/scenario";

const MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const ISSUERS = [
  "--service-account-issuer=https://z.example.com",
  "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
];
const hosts = [h1, h2, h3];

scenario("changes in place", { hosts: 3 }, (lab) => {
  const plans = async (...args: string[]) =>
    Object.fromEntries((await lab.stack.preview(...args)).map(({ kind, name, plan }) => [`${kind} ${name}`, plan]));
  const apiIsUp = () => eventually("the API", () => lab.kube.do("get --raw /readyz"));

  it("starts with the user's flags last and in order, and managed ones kept", async () => {
    const apiServer = { extraArgs: [...ISSUERS, "--secure-port=9443", "--audit-log-maxage=30"] };
    const output = await lab.up({ cluster: { apiServer }, controlPlanes: { cp: h1 }, workers: { w1: h2, w2: h3 } });
    expect(output).to.include("--secure-port in apiServer.extraArgs is ignored").and.not.include("restart kube");
    const flags = await commandLine(h1, "kube-apiserver");
    expect(flags.slice(-3)).to.deep.equal([...ISSUERS, "--audit-log-maxage=30"]);
    expect(flags).to.include("--secure-port=6443").and.not.include("--secure-port=9443");
    await lab.expectSettled("--refresh");
  });

  it("shows nothing for an edit that merges to the same", async () => {
    const extraArgs = {
      "service-account-issuer": ISSUERS.map((flag) => flag.split("=")[1]),
      "audit-log-maxage": 30,
      "etcd-servers": "x",
    };
    const before = lab.spec.cluster;
    lab.edit({ cluster: { apiServer: { extraArgs }, probes: { liveness: { periodSeconds: 10 } } } });
    await lab.expectSettled();
    // A new null is an update, since someone may have added that flag since the last refresh.
    lab.edit({ cluster: { apiServer: { extraArgs: { ...extraArgs, "event-ttl": null } } } });
    expect(await restartedBy(hosts, () => lab.up())).to.deep.equal({});
    await lab.up({ cluster: before });
  });

  it("keeps a flag that someone added by hand, and drops one that the user removed", async () => {
    await h1.run(`sed -i 's/^    - kube-apiserver$/&\\n    - --event-ttl=2h/' ${MANIFEST}`);
    await eventually("the hand edit", async () => (await commandLine(h1, "kube-apiserver")).includes("--event-ttl=2h"));
    await apiIsUp();
    lab.edit(lab.withCluster({ apiServer: { extraArgs: ISSUERS } }));
    expect(await plans()).to.deep.equal({ "ControlPlaneNode cp": ["restart kube-apiserver"] });
    await lab.up();
    expect(await commandLine(h1, "kube-apiserver"))
      .to.include("--event-ttl=2h")
      .and.not.include("--audit-log-maxage=30");
    expect(await lab.kube.do("get configmap kubeadm-config -n kube-system -o yaml"))
      .to.include("z.example.com")
      .and.not.include("audit-log-maxage");
    await lab.expectSettled("--refresh");
  });

  it("removes that flag with null, and cascades probes and resources onto the live pods", async () => {
    const extraArgs = { "service-account-issuer": ISSUERS.map((flag) => flag.split("=")[1]), "event-ttl": null };
    const scheduler = {
      probes: { readiness: { periodSeconds: 30 }, liveness: { initialDelaySeconds: 0 } },
      resources: { limits: { cpu: 0.5 } },
    };
    await lab.up(
      lab.withCluster({ apiServer: { extraArgs }, probes: { readiness: { periodSeconds: 20 } }, scheduler }),
    );
    expect(await commandLine(h1, "kube-apiserver")).not.to.include("--event-ttl=2h");
    const live = (field: string) =>
      lab.kube.do(`get pods -n kube-system -l tier=control-plane -o jsonpath={.items[*].spec.containers[*].${field}}`);
    await eventually("the mirror pods", async () => (await live("readinessProbe.periodSeconds")) === "1 20 20 30");
    expect([await live("livenessProbe.initialDelaySeconds"), await live("resources.limits.cpu")]).to.deep.equal([
      "10 10 10",
      "500m",
    ]);
    await lab.expectSettled("--refresh");
  });

  it("turns on encryption at rest and an audit log, and sends events to a second etcd", async () => {
    const key = Buffer.alloc(32, "k").toString("base64");
    const providers = [{ secretbox: { keys: [{ name: "one", secret: key }] } }, { identity: {} }];
    const encryption = JSON.stringify({
      apiVersion: "apiserver.config.k8s.io/v1",
      kind: "EncryptionConfiguration",
      resources: [{ resources: ["secrets"], providers }],
    });
    const files = {
      "/etc/kubernetes/encryption.yaml": {
        content: code(`pulumi.secret(${JSON.stringify(encryption)})`),
        mountInto: ["apiServer"],
      },
      "/etc/kubernetes/audit.yaml": {
        content: "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{ level: Metadata, verbs: [create] }]",
        mountInto: ["apiServer"],
      },
    };
    const apiServer = {
      extraArgs: [
        ...ISSUERS,
        "--encryption-provider-config=/etc/kubernetes/encryption.yaml",
        "--audit-policy-file=/etc/kubernetes/audit.yaml",
        "--audit-log-path=/audit/log",
      ],
      extraVolumes: [{ name: "audit", hostPath: "/var/log/audit", mountPath: "/audit", pathType: "DirectoryOrCreate" }],
    };
    const pki = (file: string) => h1.run(`cat /etc/kubernetes/pki/etcd/${file}`);
    const events = await startEtcd({ certificate: await pki("ca.crt"), key: await pki("ca.key") });
    const etcd = { resourceServers: [{ resource: "events", endpoints: events.access.endpoints }] };
    lab.edit({ ...lab.withCluster({ apiServer, etcd }), controlPlanes: { cp: { host: h1, files } } });
    expect((await lab.stack.run("preview", "--diff")).output)
      .to.match(/hash *: "[0-9a-f]{16}"/)
      .and.not.include(key);
    await lab.up();
    await lab.kube.do("create secret generic proof --from-literal=text=in-the-clear");
    expect(await h1.run(`${ETCDCTL} get /registry/secrets/default/proof`))
      .to.include("k8s:enc:secretbox:v1:one")
      .and.not.include("in-the-clear");
    expect(await h1.run("cat /var/log/audit/log")).to.include('"name":"proof"');
    await lab.kube.serve("web", on(h2));
    expect((await events.keys("/registry/events/default/")).join()).to.include("web-");
    expect(await lab.stack.exported()).not.to.include(key);
  });

  it("puts back a mounted file that the API server rejects", async () => {
    const { files } = lab.spec.controlPlanes.cp as unknown as { files: object };
    const broken = { ...files, "/etc/kubernetes/audit.yaml": { content: "kind: Nonsense", mountInto: ["apiServer"] } };
    expect(await lab.failedUp({ controlPlanes: { cp: { host: h1, files: broken } } })).to.match(
      /kube-apiserver does not start[^]*audit[^]*is back, and running/,
    );
    expect(await h1.run("cat /etc/kubernetes/audit.yaml")).to.include("Policy");
    await lab.expectSettled();
  });

  it("restarts only the kubelets and the scheduler when only they change, and nothing for certSANs", async () => {
    const settings = { kubelet: { maxPods: 50 }, kubeletExtraArgs: ["--v=1"] };
    const files = { "/etc/motd": { content: "managed\n", mode: "0644", restart: ["containerd"] } };
    const change = {
      ...lab.withCluster({ scheduler: { extraArgs: ["--v=2"] }, certSANs: ["new.example.com"] }),
      workers: { w1: { host: h2, ...settings, files }, w2: { host: h3, ...settings } },
    };
    // They may have lost their leases, and be about to restart, since the API was last down.
    const since = Date.now();
    await eventually("the controllers to renew their leases", async () => {
      const leases = "get lease -n kube-system kube-scheduler kube-controller-manager -o jsonpath={..renewTime}";
      return (await lab.kube.do(leases)).split(" ").every((time) => Date.parse(time) > since);
    });
    expect(await restartedBy(hosts, () => lab.up(change))).to.deep.equal({
      h1: ["kube-scheduler"],
      h2: ["containerd", "kubelet"],
      h3: ["kubelet"],
    });
    await eventually(
      "the new capacity",
      async () => (await lab.kube.do("get nodes -o jsonpath={..capacity.pods}")) === "110 50 50",
    );
    await lab.kube.do("get --raw /version --tls-server-name new.example.com");
  });

  it("stops at the first kubelet that does not start, and puts it back", async () => {
    const workers = Object.fromEntries(
      Object.entries(lab.spec.workers!).map(([name, spec]) => [
        name,
        { ...(spec as { host: string }), kubeletExtraArgs: ["--v=nope"] },
      ]),
    );
    let output = "";
    const restarted = await restartedBy(hosts, async () => (output = await lab.failedUp({ workers })));
    expect(output)
      .to.match(/kubelet does not start.*invalid argument \\"nope[^]*is back, and running/)
      .and.include("was left as it is");
    expect(Object.values(restarted)).to.deep.equal([["kubelet"]]);
    await lab.expectSettled();
    expect(
      await lab.failedUp({ workers: { ...lab.spec.workers, w2: { host: h3, kubelet: { maxpods: 3 } } } }),
    ).to.include('unknown field "maxpods"');
  });

  it("reconfigures kube-proxy, and puts back settings that it rejects", async () => {
    const restarted = await restartedBy(hosts, () =>
      lab.up(lab.withCluster({ kubeProxy: { iptables: { syncPeriod: "45s" } } })),
    );
    expect(restarted).to.deep.equal({ h1: ["kube-proxy"], h2: ["kube-proxy"], h3: ["kube-proxy"] });
    expect(await lab.failedUp(lab.withCluster({ kubeProxy: { mode: "nonsense" } }))).to.match(
      /kube-proxy does not start[^]*nonsense[^]*is back, and running/,
    );
    expect(await lab.kube.do("get configmap kube-proxy -n kube-system -o yaml"))
      .to.include("syncPeriod: 45s")
      .and.not.include("nonsense");
    await lab.expectSettled();
  });

  it("reports drift of each kind, and fixes it", async () => {
    await lab.kube.do("label node h2 theirs=kept");
    await lab.up({
      workers: { ...lab.spec.workers, w1: { ...(lab.spec.workers!.w1 as { host: string }), labels: { tier: "web" } } },
    });
    await lab.kube.do("label node h2 tier=edited --overwrite");
    await h1.run(
      `sed -i 's/--v=2/--v=0/' /etc/kubernetes/manifests/kube-scheduler.yaml; sed -i 's/v${KUBERNETES}/v1.34.2/' /etc/kubernetes/manifests/kube-controller-manager.yaml`,
    );
    await h2.run(
      "sed -i 's/maxPods: 50/maxPods: 7/' /var/lib/kubelet/config.yaml; echo edited >/etc/motd; systemctl stop kubelet",
    );
    await lab.kube.do("delete node h3");
    await lab.stack.run("refresh", "--yes", "--skip-preview");
    const found = Object.values(await plans())
      .flat()
      .join("\n");
    const kinds = [
      "kube-scheduler: --v differs",
      "kube-controller-manager:v1.34.2",
      "maxPods differs",
      "/etc/motd",
      "label tier",
      "the kubelet is stopped",
      "its Node has been deleted",
    ];
    for (const kind of kinds) expect(found).to.include(kind);
    await lab.up();
    expect(await commandLine(h1, "kube-scheduler")).to.include("--v=2");
    expect(await h2.run("cat /etc/motd; grep maxPods /var/lib/kubelet/config.yaml")).to.equal("managed\nmaxPods: 50");
    expect((await lab.kube.node("h2")).metadata.labels).to.include({ tier: "web", theirs: "kept" });
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("gives a file back as it was once it is taken out, and removes the others with the cluster", async () => {
    await lab.up({ workers: { w1: h2, w2: lab.spec.workers!.w2! } });
    expect(await h2.run("cat /etc/motd")).to.include("Debian");
    await lab.stack.destroy();
    expect(await h1.succeeds("test -e /etc/kubernetes/encryption.yaml")).to.equal(false);
  });
});
