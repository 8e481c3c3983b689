import { expect } from "chai";
import { h1, h2 } from "../../lab/host";
import { BUSYBOX_IMAGE } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { addon, configMap, daemonSet, definition, namespace, workload } from "../../support/manifests";
import { scenario } from "../../support/scenario";

const widget = (name: string, size = 1) => ({
  apiVersion: "lab.test/v1",
  kind: "Widget",
  metadata: { name, namespace: "shop" },
  spec: { size },
});
const secret = (stringData: object) => ({
  apiVersion: "v1",
  kind: "Secret",
  metadata: { name: "login", namespace: "shop" },
  stringData,
});

const deployment = (replicas: number, image = BUSYBOX_IMAGE) =>
  workload("Deployment", "till", { spec: { replicas }, container: { image } });

scenario("add-ons on 1 + 1", { hosts: 2 }, (lab) => {
  const base = [namespace("shop"), definition("Widget")];
  const shop = (...objects: object[]) => ({ after: addon("shop", [...objects, ...base]) });
  const names = async () =>
    (await lab.kube.do("get deploy,widgets,secrets,configmaps -n shop -o name"))
      .split("\n")
      .map((name) => name.split("/")[1])
      .filter((name) => name !== "kube-root-ca.crt")
      .sort();
  const available = () => lab.kube.do("get deploy till -n shop -o jsonpath={.status.availableReplicas}");

  it("creates a CRD, its object and a Deployment, whatever their order, and waits for the pods", async () => {
    await lab.up({
      controlPlanes: { cp: h1 },
      workers: { w: h2 },
      ...shop(widget("a"), deployment(1), secret({ password: "Sesame-1", old: "x" }), configMap("shop", "extra")),
    });
    expect(await available()).to.equal("1");
    expect(await names()).to.deep.equal(["a", "extra", "login", "till"]);
    expect(await lab.stack.exported()).not.to.include("Sesame");
    await lab.expectSettled("--refresh");
  });

  it("has spread CoreDNS over both nodes", async () => {
    const pods = await lab.kube.pods("-n kube-system -l k8s-app=kube-dns");
    expect(pods.map(({ spec }) => spec.nodeName).sort()).to.deep.equal(["h1", "h2"]);
  });

  it("names what changes, shows no Secret's content, and prunes what has left", async () => {
    const edit = shop(widget("a", 2), widget("b"), deployment(2), secret({ password: "Sesame-2" }));
    expect(await lab.previewed(edit, "--diff")).not.to.include("Sesame");
    expect((await lab.stack.preview()).flatMap(({ plan }) => plan)).to.deep.equal([
      "delete ConfigMap shop/extra",
      "change Widget shop/a",
      "create Widget shop/b",
      "change Deployment shop/till",
      "change Secret shop/login",
    ]);
    await lab.up(edit);
    expect(await available()).to.equal("2");
    expect(await names()).to.deep.equal(["a", "b", "login", "till"]);
    expect(await lab.kube.get("secret login -n shop")).to.deep.include({ data: { password: btoa("Sesame-2") } });
  });

  it("reports drift, and mends it", async () => {
    await lab.kube.do("scale deploy till -n shop --replicas=0");
    await lab.kube.do("delete widget b -n shop");
    expect((await lab.stack.preview("--refresh")).flatMap(({ plan }) => plan)).to.deep.equal([
      "fix: Deployment till differs",
      "fix: Widget b is missing",
    ]);
    await lab.up({}, "--refresh");
    expect([await available(), await names()]).to.deep.equal(["2", ["a", "b", "login", "till"]]);
  });

  it("keeps its objects when it is renamed and split", async () => {
    const uids = () => lab.kube.do("get deploy,widgets,secrets -n shop -o jsonpath={..uid}");
    const before = await uids();
    const kept = addon("store", [
      ...base,
      widget("a", 2),
      widget("b"),
      deployment(2),
      secret({ password: "Sesame-2" }),
    ]);
    await lab.up({ after: kept });
    await lab.up({
      after:
        addon("store", [...base, widget("a", 2), widget("b")]) +
        addon("till", [namespace("shop"), deployment(2), secret({ password: "Sesame-2" })], "", "{ dependsOn: store }"),
    });
    expect(await uids()).to.equal(before);
  });

  it("fails early on a pod that cannot start, unless it is told not to wait", async () => {
    const broken = (more = "") => ({
      after:
        addon("store", [...base, widget("a", 2)]) + addon("till", [deployment(1, "registry.k8s.io/absent:1")], more),
    });
    expect(await lab.failedUp(broken())).to.match(
      /the add-on did not roll out: shop\/till-.*(ImagePullBackOff|ErrImagePull)/,
    );
    await lab.up(broken("wait: false"));
  });

  it("leaves a CRD and a namespace that hold someone else's objects", async () => {
    await lab.kube.apply(widget("theirs"));
    const output = await lab.up({ after: "" });
    expect(output)
      .to.include("widgets.lab.test stays, since it holds Widget theirs")
      .and.include("namespaces/shop stays");
    expect(await names()).to.deep.equal(["theirs"]);
    await lab.kube.do("delete crd/widgets.lab.test namespace/shop");
  });

  it("is deleted whole, before the network is", async () => {
    await lab.up(shop(widget("a"), deployment(1)));
    await lab.up({ after: "", cni: false });
    expect(await lab.kube.do("get crd,namespaces -o name")).not.to.match(/widgets|shop/);
    expect(await lab.kube.do("get configmaps -n kube-system -o name")).not.to.include("addon");
  });

  it("brings the network, also if that waits for an add-on that needs one", async () => {
    const file = {
      cniVersion: "1.0.0",
      name: "pods",
      plugins: [{ type: "ptp", ipam: { type: "host-local", subnet: "10.244.200.0/24" } }],
    };
    const network = daemonSet("kube-system", "network", {}, `echo '${JSON.stringify(file)}' >/cni/10-pods.conflist`);
    await eventually(
      "the nodes to miss their network",
      async () => !Object.values(await lab.kube.readiness()).includes(true),
    );
    const output = await lab.up({
      after: addon("shop", [namespace("shop"), deployment(1)]) + addon("network", [network], "", "{ dependsOn: shop }"),
    });
    expect(output).to.include("Deployment till has not rolled out, since every node still waits");
    await eventually("the pod", async () => (await available()) === "1");
    await lab.up({}, "--refresh");
    await lab.expectSettled();
  });
});
