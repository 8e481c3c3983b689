import { expect } from "chai";
import { mergeLayers } from "../../provider/config/layers";
import { fixtureSpec, fixtureState, importState } from "../fixtures/fixture";
import { code, program } from "../support/program";
import { Stack } from "../support/stack";

const WAL_DIR = "--wal-dir=/mnt/wal";
const ISSUER = "--service-account-issuer=https://id.example.com";

describe("the preview of an edit that breaks a cluster", function () {
  this.timeout(10 * 60_000).slow(0);
  let stack: Stack;
  before(async () => {
    stack = await Stack.create();
    await importState(stack, fixtureState());
  });
  after(() => stack?.remove());

  const edited = (edit: object, more = {}) => {
    const spec = fixtureSpec();
    return stack.write(program({ ...spec, cluster: mergeLayers(spec.cluster, edit), ...more }));
  };
  const previewOf = async (edit: object, more = {}) => (await edited(edit, more).run("preview")).output;

  it("refuses flags and files that are sure to, each with its cause", async () => {
    const paths = ["/etc/kubernetes/pki/sa.key", "/etc/kubernetes/pki/etcd/peer.key", "/var/lib/etcd/member/snap/db"];
    const output = await edited({
      etcd: { extraArgs: [WAL_DIR] },
      apiServer: { extraArgs: ["--authorization-mode=RBAC", code(`pulumi.secret("${ISSUER}")`)] },
      controlPlane: { files: Object.fromEntries(paths.map((path) => [path, { content: "oops" }])) },
    }).failure("preview");
    const causes = ["loses its write-ahead log", "lacks Node", "drops the issuer"];
    for (const cause of [...causes, ...paths.map((path) => `files["${path}"] overwrites`)])
      expect(output).to.include(cause);
    expect(output).not.to.include("id.example.com");
  });

  it("refuses flags and gates that the release lacks, unless they are accepted", async () => {
    const edit = { apiServer: { extraArgs: ["--audit-log-maxag=3"] }, featureGates: { NoSuchGate: true } };
    expect(await edited(edit).failure("preview"))
      .to.include('Did you mean "audit-log-maxage"?')
      .and.include('add "gate/NoSuchGate" to acceptRisks');
    await previewOf({ ...edit, acceptRisks: ["flag/kube-apiserver", "gate/NoSuchGate"] });
  });

  it("refuses a pool's arguments that cannot work, and gives `machine` no version that emulate hides", async () => {
    const refusalOf = (pool: object, edit = {}) => edited(edit, { pools: { more: pool } }).failure("preview");
    const replicas = { replicas: 1, machine: code('({ version }) => ({ host: "192.0.2.9", labels: { version } })') };
    expect(await refusalOf({ ...replicas, role: "controlPlane", maxUnavailable: 2 })).to.include(
      "take no maxUnavailable",
    );
    expect(await refusalOf({ ...replicas, role: "control-plane" })).to.include('Did you mean "controlPlane"?');
    expect(await refusalOf({ nodes: {}, zones: ["a"] })).to.include(
      "zones must be a plain list of names, beside replicas",
    );
    expect(await refusalOf(replicas, { version: "1.35.4", emulate: "1.34" })).to.include(
      "its machine function reads version",
    );
  });

  it("refuses them on the Cluster when an upgrade would apply them first", async () => {
    expect(await edited({ version: "1.34.4", apiServer: { extraArgs: [ISSUER] } }).failure("preview")).to.match(
      /Cluster "lab": --service-account-issuer .* drops the issuer/,
    );
  });

  it("warns of the others, once however many nodes have them", async () => {
    const output = await previewOf({
      kubeProxy: { mod: "ipvs" },
      nodeDefaults: { kubelet: { maxPod: 200, maxPods: "lots" } },
      apiServer: { extraArgs: ["--audit-policy-file=/etc/audit.yaml", "--audit-log-path=/var/log/audit.log"] },
    });
    const diagnostics = output.split("Diagnostics:")[1]!;
    const warnings = ['mean "mode"?', 'mean "maxPods"?', "maxPods has the wrong type", "does not mount", "no writable"];
    for (const warning of warnings) expect(diagnostics.split(warning), warning).to.have.length(2);
  });

  it("warns of a bridge without kube-proxy", async () => {
    expect(await previewOf({ kubeProxy: false })).to.include("does not replace kube-proxy");
  });

  it("allows the safe way to a new issuer, and a file of one's own beside the keys", async () => {
    const old = "--service-account-issuer=https://kubernetes.default.svc.cluster.local";
    const output = await previewOf({
      apiServer: { extraArgs: [old, ISSUER, "--oidc-ca-file=/etc/kubernetes/pki/oidc.crt"] },
      controlPlane: { files: { "/etc/kubernetes/pki/oidc.crt": { content: "a CA" } } },
    });
    expect(output).not.to.match(/warning: (--|files)/);
  });

  describe("when the cluster has the setting already", () => {
    const edit = { etcd: { extraArgs: [WAL_DIR] } };
    before(async () => {
      const state = fixtureState();
      const { inputs, outputs } = state.deployment.resources.find(({ type }) => type.endsWith(":ControlPlaneNode"))!;
      for (const { cluster } of [inputs, outputs]) (cluster as typeof edit).etcd.extraArgs = [WAL_DIR];
      await importState(stack, state);
    });

    it("only warns, also once the control plane is renamed", async () => {
      const renamed = { controlPlanes: { renamed: fixtureSpec().controlPlanes.cp } };
      for (const more of [{}, renamed])
        expect(await previewOf(edit, more)).to.match(/warning: --wal-dir .* take a backup/);
    });

    it("refuses to take wal-dir from the running member", async () => {
      expect(await edited({}).failure("preview")).to.include("would restart without its write-ahead log");
    });
  });
});
