import { expect } from "chai";
import { h1, h2 } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { on } from "../../support/kube";
import {
  addon,
  configMap,
  daemonSet,
  definition,
  job,
  namespace,
  service,
  withMetadata,
  workload,
  yamlOf,
} from "../../support/manifests";
import { scenario } from "../../support/scenario";
import { DESTROY } from "../../support/stack";

const ENFORCE = "pod-security.kubernetes.io/enforce";

scenario("Addons on 1 + 1, as kubectl and Helm would have them", { hosts: 2 }, (lab) => {
  const shop = (...objects: object[]) => ({ after: addon("shop", [namespace("shop"), ...objects]) });
  const field = (what: string, path: string) => lab.kube.do(`get -n shop ${what} -o jsonpath={${path}}`);
  const names = (kinds: string) => field(kinds, ".items[*].metadata.name");
  const env = (...pairs: string[]) => ({ env: pairs.map((pair) => ({ name: pair[0], value: pair[1] })) });

  it("make an object as its manifest says, also where the server's apply refuses", async () => {
    const probed = (livenessProbe: object, spec: object, ...pairs: string[]) =>
      workload("Deployment", "d", { spec, container: { livenessProbe, ...env(...pairs) } });
    const twice = (...pairs: string[]) => workload("Deployment", "twice", { container: env(...pairs) });
    const [exec, recreate] = [{ exec: { command: ["true"] } }, { strategy: { type: "Recreate" } }];
    const first = probed({ tcpSocket: { port: 1 }, initialDelaySeconds: 9999 }, {}, "A1", "B1");
    await lab.up({ controlPlanes: { cp: h1 }, workers: { w: h2 }, ...shop(first, twice("A1", "A2")) });
    await lab.up(shop(probed(exec, recreate, "A1"), twice("B1")));
    expect(await field("deploy/d", ".spec.strategy")).to.equal('{"type":"Recreate"}');
    expect(await field("deploy", "..env[*].name")).to.equal("A B");
    await lab.expectSettled("--refresh");
    await lab.kube.do("-n shop set env deploy/d A=2");
    expect((await lab.stack.preview("--refresh")).flatMap(({ plan }) => plan)).to.deep.equal([
      "fix: Deployment d differs",
    ]);
    await lab.up(shop(probed(exec, {})));
    expect([await field("deploy/d", ".spec.strategy.type"), await field("deploy/d", "..env")]).to.deep.equal([
      "RollingUpdate",
      "",
    ]);
  });

  it("remove on the client what a failed run has applied, also after a rename, and quote no object in an error", async () => {
    const late = (name: string, spec: object, container: object) => ({
      after: addon(name, [namespace("shop"), workload("Deployment", "late", { spec, container })]),
    });
    const recreate = { strategy: { type: "Recreate" } };
    await lab.up(late("shop", {}, env("A1")));
    const manager = await field("deploy/late", '.metadata.managedFields[?(@.operation=="Apply")].manager');
    const beyondState = workload("Deployment", "late", { container: env("A1", "B1") });
    await lab.kube.run(
      ["apply", "--server-side", `--field-manager=${manager}`, "-f", "-"],
      JSON.stringify(beyondState),
    );
    await lab.up(late("shop", recreate, env("A1", "C1")));
    expect(await field("deploy/late", "..env[*].name")).to.equal("A C");
    await lab.up(late("renamed", recreate, env("A1")));
    expect(await field("deploy/late", "..env[*].name")).to.equal("A");
    expect(
      await lab.failedUp(late("renamed", { ...recreate, replcias: 1 }, { env: [{ name: "A", value: "hush-hush" }] })),
    )
      .to.match(/cannot apply Deployment late[^]*unknown field "spec.replcias"/)
      .and.not.match(/Invalid value|applying patch/);
  });

  it("share a Namespace without undoing each other, also one that an earlier release applied", async () => {
    const labelled = (labels: object) => withMetadata(namespace("shared"), { labels });
    const both = (labels: object, ...more: object[]) => ({
      after:
        addon("first", [labelled(labels)]) +
        addon("second", [namespace("shared"), ...more], "", "{ dependsOn: first }"),
    });
    const labels = async () =>
      Object.keys((await lab.kube.get<{ metadata: { labels: object } }>("namespace shared")).metadata.labels);
    expect(await lab.up(both({ [ENFORCE]: "restricted", old: "1" }))).not.to.include("stays");
    const managers = JSON.stringify([
      { op: "replace", path: "/metadata/managedFields/0/manager", value: "pulumi-kubeadm" },
    ]);
    await lab.kube.run(["patch", "namespace", "shared", "--type=json", "-p", managers]);
    await lab.up(both({ [ENFORCE]: "restricted", old: "1" }, configMap("shared", "a")));
    expect(await labels()).to.include.members([ENFORCE, "old"]);
    await lab.up(both({ [ENFORCE]: "restricted" }));
    expect(await labels())
      .to.include(ENFORCE)
      .and.not.include("old");
    await lab.expectSettled("--refresh");
    await lab.up({ after: addon("second", [namespace("shared")]) });
    expect(await labels()).to.deep.equal(["kubernetes.io/metadata.name"]);
  });

  it("leave the fields of a retained Addon that has left the program", async () => {
    const second = (...more: object[]) => addon("second", [namespace("let-go"), ...more]);
    const labelled = withMetadata(namespace("let-go"), { labels: { [ENFORCE]: "restricted" } });
    await lab.up({ after: second() + addon("left", [labelled], "", "{ retainOnDelete: true, dependsOn: second }") });
    await lab.up({ after: second(configMap("let-go", "a")) });
    expect(await lab.kube.do("get namespace let-go --show-labels")).to.include(ENFORCE);
  });

  it("drop a field in the edit that renames them", async () => {
    const port = (name: string) => workload("Deployment", "d", { container: { name } });
    await lab.up(shop(port("old")));
    await lab.up({ after: addon("store", [namespace("shop"), port("new")]) });
    expect(await field("replicasets", "..containers[*].name").then((text) => text.split(" ").sort())).to.deep.equal([
      "new",
      "old",
    ]);
  });

  it("run each hook at its event, none at a rename or for drift, and keep what is marked so", async () => {
    const hook = (event: string, more: object = {}) =>
      withMetadata(job(event, `echo ${event} >>/host/events`), { annotations: { "helm.sh/hook": event, ...more } });
    const hooks = ["pre-install", "post-upgrade", "pre-delete", "post-delete", "test"].map((event) => hook(event));
    const claim = (name: string) => ({
      apiVersion: "v1",
      kind: "PersistentVolumeClaim",
      metadata: { name, namespace: "shop", annotations: { "helm.sh/resource-policy": "keep" } },
      spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } },
    });
    const gone = hook("post-install", { "helm.sh/hook-delete-policy": "hook-succeeded" });
    const chart = (name: string, data: string) => ({
      after: addon(name, [namespace("shop"), configMap("shop", "c"), claim(data), gone, ...hooks]),
    });
    const events = () => h2.run("xargs </root/jobs/events; : >/root/jobs/events");
    await lab.up(chart("chart", "data"));
    expect([await events(), await names("jobs")]).to.deep.equal(["pre-install post-install", "pre-install"]);
    expect(await lab.previewed(chart("chart", "data-2")))
      .to.include("leave PersistentVolumeClaim shop/data")
      .and.include("run Job shop/post-upgrade");
    await lab.up();
    expect([await events(), await names("pvc")]).to.deep.equal(["post-upgrade", "data data-2"]);
    await lab.kube.do("delete configmap c -n shop");
    await lab.up({}, "--refresh");
    await lab.up(chart("renamed", "data-2"));
    expect(await events()).to.equal("");
    expect(await lab.up({ after: "" })).to.include("namespaces/shop stays");
    expect([await events(), await names("jobs,pvc")]).to.deep.equal(["pre-delete post-delete", "data data-2"]);
    await lab.kube.do("delete namespace shop");
  });

  it("leave a Namespace that holds only a kind outside its group's preferred version, and what another tool has made anew", async () => {
    await lab.kube.apply(definition("Widget"), definition("Gadget", "v1alpha1"));
    await lab.up({ after: addon("shop", [namespace("shop"), configMap("default", "remade", { a: "ours" })]) });
    await lab.kube.apply({
      apiVersion: "lab.test/v1alpha1",
      kind: "Gadget",
      metadata: { name: "theirs", namespace: "shop" },
    });
    await lab.kube.do("delete configmap remade");
    await lab.kube.do("create configmap remade --from-literal=a=theirs");
    expect(await lab.up({ after: "" }))
      .to.include("namespaces/shop stays, since it holds Gadget theirs")
      .and.include("configmaps/remade stays");
    await lab.kube.do("delete namespace/shop crd/widgets.lab.test crd/gadgets.lab.test");
  });

  it("judge only the current pods, replace a StatefulSet's broken one, and give a missing Secret time", async () => {
    const secret = (name: string) => ({
      container: { env: [{ name: "A", valueFrom: { secretKeyRef: { name, key: "a" } } }] },
    });
    const both = (name: string) =>
      shop(workload("Deployment", "d", secret(name)), workload("StatefulSet", "s", secret(name)));
    expect(await lab.failedUp(both("absent"))).to.include('CreateContainerConfigError: secret "absent" not found');
    const running = lab.up(both("late"));
    await eventually(
      "both to miss the Secret",
      async () => (await field("pods", "..waiting.message")).match(/"late" not found/g)?.length === 2,
    );
    await lab.kube.do("create secret generic late -n shop --from-literal=a=b");
    await running;
    expect(await field("deploy,sts", "..availableReplicas")).to.equal("1 1");
  });

  it("see a Job fail that would delete itself, and run it again once its cause is gone", async () => {
    const slow = workload("Deployment", "slow", { spec: { minReadySeconds: 15 } });
    const edit = shop(slow, job("j", "test -e /host/fixed", { ttlSecondsAfterFinished: 0 }));
    expect(await lab.failedUp(edit)).to.include("Job j has failed");
    await h2.run("touch /root/jobs/fixed");
    await lab.up(edit);
    await eventually("the Job to delete itself", async () => (await names("jobs")) === "");
    await lab.expectSettled("--refresh");
  });

  it("report pods that may not be created, and go on once they may", async () => {
    const edit = (level: string, kind: string) => ({
      after: addon("shop", [
        withMetadata(namespace("shop"), { labels: { [ENFORCE]: level } }),
        workload(kind, "host", { pod: { hostNetwork: true } }),
      ]),
    });
    for (const kind of ["DaemonSet", "Deployment"])
      expect(await lab.failedUp(edit("baseline", kind))).to.match(
        new RegExp(`${kind} host cannot create its pods: .*violates PodSecurity`),
      );
    await lab.up(edit("privileged", "Deployment"));
  });

  it("have a pod that comes back on its node evicted once", async () => {
    await lab.up(shop(workload("Deployment", "pinned", { pod: { tolerations: [{ operator: "Exists" }], ...on(h2) } })));
    await lab.up({ workers: { w: { host: h2, maintenance: { id: "1" } } } });
    expect(
      (await field("events --field-selector=reason=SuccessfulCreate", "..message")).match(/pinned-/g),
    ).to.have.length(2);
  });

  it("are not healthy while their pods crash, and nor are CoreDNS and kube-proxy", async () => {
    const crash = JSON.stringify([{ op: "add", path: "/spec/template/spec/containers/0/command", value: ["/absent"] }]);
    const ofSystem = ["deploy/coredns", "ds/kube-proxy"];
    await lab.up({
      after: addon(
        "shop",
        [namespace("shop"), workload("Deployment", "d", { container: { command: ["false"] } })],
        "wait: false",
      ),
    });
    for (const one of ofSystem) await lab.kube.run(["-n", "kube-system", "patch", one, "--type=json", "-p", crash]);
    const namesAll = (output: string) =>
      ["Deployment d", "Deployment coredns", "DaemonSet kube-proxy"].every((name) =>
        new RegExp(`${name} has[^]{0,200}(CrashLoopBackOff|RunContainerError)`).test(output),
      );
    await eventually("status to name all three", async () => namesAll((await cliIn(lab.stack, "status")).output));
    await eventually("a refresh to name all three", async () =>
      namesAll((await lab.stack.run("refresh", "--yes", "--skip-preview")).output),
    );
    for (const one of ofSystem) await lab.kube.do(`-n kube-system rollout undo ${one}`);
    await lab.up({ after: "" });
    await eventually("health", async () => (await cliIn(lab.stack, "status")).code === 0);
  });

  it("lose a load balancer in a destroy only once its controller has seen that, and never a retained one or a database", async () => {
    const balancer = (name: string) =>
      withMetadata(service(name, { type: "LoadBalancer" }), { finalizers: ["lab.test/balancer"] });
    const metadata = { name: "orders", namespace: "shop", finalizers: ["lab.test/storage"] };
    const database = [definition("Database"), { apiVersion: "lab.test/v1", kind: "Database", metadata }];
    await lab.failedUp({
      after:
        addon("last", [namespace("shop"), balancer("ours"), ...database]) +
        addon("kept", [balancer("kept")], "", "{ retainOnDelete: true, dependsOn: last }") +
        addon("failing", [job("failing", "exit 1")], "", "{ dependsOn: kept }"),
    });
    const destroy = lab.stack.start(...DESTROY);
    await eventually("the deletion to begin", () => field("service/ours", ".metadata.deletionTimestamp"));
    expect([await field("service/kept", ".metadata.deletionTimestamp"), await lab.kube.readiness()]).to.deep.equal([
      "",
      { h1: true, h2: true },
    ]);
    expect(await field("database/orders", ".metadata.deletionTimestamp")).to.equal("");
    await lab.kube.run(["-n", "shop", "patch", "service/ours", "-p", '{"metadata":{"finalizers":null}}']);
    const { code, output } = await destroy.finished;
    expect(code, output).to.equal(0);
    expect(output).to.match(/since it may hold data: .*orders/);
  });
});

scenario("a network of manifests on one node", { hosts: 1 }, (lab) => {
  it("leaves a Namespace and a CRD that hold someone else's objects", async () => {
    const file = {
      cniVersion: "1.0.0",
      name: "pods",
      plugins: [{ type: "ptp", ipam: { type: "host-local", subnet: "10.244.0.0/24", routes: [{ dst: "0.0.0.0/0" }] } }],
    };
    const agent = daemonSet("kube-system", "network", {}, `echo '${JSON.stringify(file)}' >/cni/10-pods.conflist`);
    const cni = (...more: object[]) => ({ plugin: "manifest", manifests: [yamlOf(agent, ...more)] });
    await lab.up({ controlPlanes: { cp: h1 }, cni: cni(namespace("shop"), namespace("unused"), definition("Widget")) });
    await lab.kube.apply({
      apiVersion: "lab.test/v1",
      kind: "Widget",
      metadata: { name: "theirs", namespace: "shop" },
    });
    expect(await lab.up({ cni: cni() }))
      .to.include("widgets.lab.test stays")
      .and.include("namespaces/shop stays");
    await eventually(
      "the empty one to go",
      async () => !(await lab.kube.do("get namespaces -o name")).includes("unused"),
    );
    expect(await lab.kube.do("get widgets -A -o name")).to.include("theirs");
  });
});
