// Previews of edits to the fixture's cluster, with one control plane and `count` workers.
import { expect } from "chai";
import { importState } from "../fixtures/fixture";
import { specOf, stateOf } from "../fixtures/many-workers";
import { program, type Spec } from "./program";
import { Stack } from "./stack";

const HEAD = 'Cluster "lab" will change, in this order:';
const PAUSES = "The API pauses, since cp is the only control plane.";

export function describeSummaries(count: 2 | 499): void {
  describe(`the summary of a preview of ${count + 1} nodes`, function () {
    this.timeout(10 * 60_000).slow(0);
    const spec = specOf(count);
    const workers = count === 2 ? "w0 and w1" : "499 workers";
    let stack: Stack;

    before(async () => {
      stack = await Stack.create();
      await importState(stack, stateOf(count));
    });
    after(() => stack?.remove());

    const summaryOf = (cluster: object, more: Partial<Spec> = {}) =>
      stack.write(program({ ...spec, cluster: { ...spec.cluster, ...cluster }, ...more })).summary();

    it("names what a flag restarts", async () => {
      expect(await summaryOf({ apiServer: { extraArgs: { "event-ttl": "2h" } } })).to.deep.equal([
        HEAD,
        "1. cp: restart kube-apiserver",
        PAUSES,
      ]);
    });

    it("gives the order of an upgrade", async () => {
      expect(await summaryOf({ version: "1.35.0" })).to.deep.equal([
        HEAD,
        'NO WAY BACK to 1.34.3, once the first control plane runs 1.35.0. To keep one, add emulate: "1.34".',
        `1. ${count === 2 ? "cp, w0 and w1" : "500 machines"}: restart containerd if the pause image is new`,
        "2. The cluster: take a backup; upgrade the control planes to 1.35.0, one at a time",
        "3. cp: drain; upgrade kubelet to 1.35.0",
        `4. ${workers}, one at a time: drain; upgrade kubelet to 1.35.0`,
        PAUSES,
      ]);
    });

    it("begins with the machines that a removal erases", async () => {
      expect(await summaryOf({}, { workers: { w0: spec.workers!.w0! } })).to.deep.equal([
        HEAD,
        `ERASES ${count === 2 ? "w1" : "w1, w10, w100 and 495 more"}, with the data that pods keep there.`,
        `1. ${count === 2 ? "w1" : "498 nodes"}: drain, reset, and delete the Node`,
        "The API stays up.",
      ]);
    });

    it("begins with the data that a restore rolls back", async () => {
      expect(await summaryOf({ restore: { id: "1", from: { hostPath: "/root/b.tar.gz" } } })).to.deep.equal([
        HEAD,
        "ROLLS BACK all that is stored in the cluster to /root/b.tar.gz. Every later change is lost.",
        "1. The cluster: stop the control planes, and roll all data back to the backup",
        "The API is down until the restore is done. Pods keep running.",
      ]);
    });

    if (count > 2) return;

    it("is absent if nothing changes", async () => {
      expect((await stack.write(program(spec)).run("preview")).output).not.to.include("kubeadm:Cluster (");
    });

    it("is one line if nothing restarts", async () => {
      expect(await summaryOf({ certSANs: ["api.example.com"] })).to.deep.equal([
        'Cluster "lab": only settings change, and nothing restarts.',
      ]);
    });

    it("includes Addons and users, which nothing else waits for", async () => {
      const after = `new Addon("shop", { cluster, manifests: ["{ apiVersion: v1, kind: Namespace, metadata: { name: shop } }"] }); new ClusterUser("alice", { cluster, roles: [] });`;
      expect(await summaryOf({}, { after })).to.include.members([
        "1. Addon shop: apply its objects",
        "2. Access: add the user alice, with no role",
      ]);
    });

    it("tells a rename from a removal, once a run has stored the addresses", async () => {
      const renamed = { workers: { w0: spec.workers!.w0!, other: spec.workers!.w1! } };
      expect((await summaryOf({}, renamed))[1]).to.match(/^ERASES w1.*only has a new name/);
      await stack.write(program(spec)).up();
      expect(await summaryOf({}, renamed)).to.deep.equal([
        HEAD,
        "1. other: rename; any other edit that disturbs it waits for the next run",
        "The API stays up.",
      ]);
      expect(await summaryOf({}, { workers: { ...spec.workers, w1: { host: "198.18.9.9" } } })).to.include.members([
        "ERASES w1's former machine, with the data that pods keep there.",
        "1. w1: install the software, and join",
      ]);
    });

    it("warns of the removals that a cluster's new name hides", async () => {
      expect((await summaryOf({}, { name: "renamed" }))[1]).to.match(/^ERASES any node that this edit also removes/);
    });

    it("names a network that is deleted, and a machine behind another port of the same address", async () => {
      const { host } = spec.workers!.w1 as { host: string };
      expect(
        await summaryOf({}, { cni: false, workers: { w0: spec.workers!.w0!, other: { host, ssh: { port: 2222 } } } }),
      ).to.include.members([
        "ERASES w1, with the data that pods keep there.",
        "2. The pod network: remove it; pods reach nothing until there is another",
      ]);
    });

    it("leaves nothing in a saved plan that the run then lacks", async () => {
      stack.write(program({ ...spec, cluster: { ...spec.cluster, timeouts: { connect: "4m" } } }));
      await stack.run("preview", "--save-plan", "plan.json");
      expect(await stack.up("--plan", "plan.json"))
        .to.match(/\d+ updated/)
        .and.not.include("settings change");
    });

    it("gives way to a refusal, if a new endpoint would cost a Kubernetes provider its resources", async () => {
      const after = `new pulumi.ProviderResource("kubernetes", "k", { kubeconfig: cluster.kubeconfig });`;
      const moved = { ...spec, cluster: { ...spec.cluster, endpoint: "api.example.com:6443" } };
      expect(await stack.write(program({ ...moved, after })).failure("preview")).to.include(
        'the Kubernetes provider "k" would replace all its resources',
      );
    });
  });
}
