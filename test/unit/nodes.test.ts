import { expect } from "chai";
import { CONTROL_PLANE_LABEL, CONTROL_PLANE_TAINT, EXCLUSION_LABEL } from "../../provider/config/settings";
import { podsToDrain } from "../../provider/plan/eviction";
import { metadataChange } from "../../provider/plan/metadata";
import { isNodeOf, type KubeNode, type Pod } from "../../provider/plan/objects";
import { MACHINE_ANNOTATION, OWNED_ANNOTATION } from "../../provider/stored/names";

const node = (metadata: object, spec = {}, status = {}): KubeNode => ({
  metadata: { name: "n", uid: "u", resourceVersion: "7", creationTimestamp: "", ...metadata },
  spec,
  status,
});
const NOTHING = { labels: {}, annotations: {}, taints: [] };

describe("a Node's labels and taints", () => {
  const owned = (labels: string[], taints: string[] = []) => ({
    [OWNED_ANNOTATION]: JSON.stringify({ labels, annotations: [], taints }),
    [MACHINE_ANNOTATION]: "t",
  });

  it("need nothing when they match", () => {
    const live = node(
      { labels: { a: "1", theirs: "x" }, annotations: owned(["a"], ["k:NoSchedule"]) },
      { taints: [{ key: "k", effect: "NoSchedule" }] },
    );
    expect(
      metadataChange(live, "worker", "t", {
        ...NOTHING,
        labels: { a: "1" },
        taints: [{ key: "k", value: "", effect: "NoSchedule" }],
      }).differences,
    ).to.deep.equal([]);
  });

  it("lose only what was ours", () => {
    const theirs = { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" };
    const live = node(
      { labels: { a: "1", theirs: "x" }, annotations: owned(["a"], ["k:NoExecute"]) },
      { taints: [{ key: "k", effect: "NoExecute" }, theirs] },
    );
    expect(metadataChange(live, "worker", "t", NOTHING).patch).to.deep.nested.include({
      "metadata.labels": { a: null },
      "metadata.resourceVersion": "7",
      "spec.taints": [theirs],
    });
  });

  it("lose kubeadm's reservations on a control plane that is to run pods", () => {
    const live = node(
      { labels: { [CONTROL_PLANE_LABEL]: "", [EXCLUSION_LABEL]: "" } },
      { taints: [CONTROL_PLANE_TAINT] },
    );
    expect(metadataChange(live, "controlPlane", "t", NOTHING).patch).to.deep.nested.include({
      "metadata.labels": { [EXCLUSION_LABEL]: null },
      "spec.taints": [],
    });
  });
});

describe("a Node with a machine's name", () => {
  const identity = { token: "mine", nodeIp: "192.0.2.1", nodeName: "n", hostKey: "" };
  const at = (address: string) => ({ addresses: [{ type: "InternalIP", address }] });

  it("is not its own if a replacement at the same address has marked it", () => {
    expect(isNodeOf(node({ annotations: { [MACHINE_ANNOTATION]: "new" } }, {}, at("192.0.2.1")), identity)).to.equal(
      false,
    );
  });

  it("is judged by its address until it is marked", () => {
    expect(["192.0.2.1", "192.0.2.2"].map((address) => isNodeOf(node({}, {}, at(address)), identity))).to.deep.equal([
      true,
      false,
    ]);
  });
});

describe("a drain", () => {
  const pod = (name: string, metadata = {}): Pod => ({
    metadata: { name, uid: name, resourceVersion: "1", creationTimestamp: "", ...metadata },
    spec: { containers: [] },
    status: {},
  });
  const pods = [
    pod("web", { ownerReferences: [{ kind: "ReplicaSet", controller: true }] }),
    pod("agent", { ownerReferences: [{ kind: "DaemonSet", controller: true }] }),
    pod("static", { annotations: { "kubernetes.io/config.mirror": "x" } }),
    pod("stopping", { deletionTimestamp: "2026-01-01T00:00:00Z" }),
  ];
  const names = (isSilent: boolean) => podsToDrain(pods, isSilent).map(({ metadata }) => metadata.name);

  it("leaves DaemonSet and static pods", () => void expect(names(false)).to.deep.equal(["web", "stopping"]));
  it("does not wait for a silent kubelet", () => void expect(names(true)).to.deep.equal(["web"]));
});
