import { expect } from "chai";
import { pushAgnhost, pushMetricsServer } from "../../lab/build/add-ons";
import { bash } from "../../lab/exec";
import { h1, h2 } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { answerTo } from "../../support/kube";
import { addon, configMap, definition, namespace, service, workload } from "../../support/manifests";
import { scenario } from "../../support/scenario";

const RBAC = { apiVersion: "rbac.authorization.k8s.io/v1" };

function metricsServer(image: string, resolution: string): object[] {
  const metadata = { name: "metrics" };
  const subjects = [{ kind: "ServiceAccount", name: "metrics", namespace: "shop" }];
  const binding = (kind: string, name: string) => ({
    ...RBAC,
    kind: `${kind}Binding`,
    metadata: { name: `metrics-${name}`, ...(kind === "Role" && { namespace: "kube-system" }) },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind, name },
    subjects,
  });
  const container = {
    image,
    command: undefined,
    args: [
      "--cert-dir=/tmp",
      "--secure-port=8443",
      "--kubelet-preferred-address-types=InternalIP",
      `--metric-resolution=${resolution}`,
    ],
    readinessProbe: { httpGet: { path: "/readyz", port: 8443, scheme: "HTTPS" }, periodSeconds: 2 },
  };
  return [
    namespace("shop"),
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { ...metadata, namespace: "shop" } },
    {
      ...RBAC,
      kind: "ClusterRole",
      metadata,
      rules: [{ apiGroups: [""], resources: ["nodes", "nodes/metrics", "pods"], verbs: ["get", "list", "watch"] }],
    },
    binding("ClusterRole", "metrics"),
    binding("ClusterRole", "system:auth-delegator"),
    binding("Role", "extension-apiserver-authentication-reader"),
    service("metrics"),
    workload("Deployment", "metrics", { pod: { serviceAccountName: "metrics" }, container }),
    {
      apiVersion: "apiregistration.k8s.io/v1",
      kind: "APIService",
      metadata: { name: "v1beta1.metrics.k8s.io" },
      spec: {
        group: "metrics.k8s.io",
        version: "v1beta1",
        service: { ...metadata, namespace: "shop" },
        insecureSkipTLSVerify: true,
        groupPriorityMinimum: 100,
        versionPriority: 100,
      },
    },
  ];
}

scenario("Addons with servers of their own, on 1 + 1", { hosts: 2 }, (lab) => {
  let [image, pem] = ["", ""];
  const widget = (data: object) => ({
    apiVersion: "lab.test/v1",
    kind: "Widget",
    metadata: { name: "w", namespace: "shop" },
    data,
  });
  const webhook = (name: string, path: string, group: string, resource: string) => ({
    name: `${name}.lab.test`,
    admissionReviewVersions: ["v1"],
    sideEffects: "None",
    rules: [
      {
        apiGroups: [group],
        apiVersions: ["*"],
        operations: ["CREATE", "UPDATE", ...(group ? [] : ["DELETE"])],
        resources: [resource],
      },
    ],
    clientConfig: {
      service: { name: "hook", namespace: "shop", path },
      caBundle: btoa(/-----BEGIN CERT[^]*/.exec(pem)![0]),
    },
  });
  const configuration = (type: string, ...webhooks: object[]) => ({
    apiVersion: "admissionregistration.k8s.io/v1",
    kind: `${type}WebhookConfiguration`,
    metadata: { name: "hook" },
    webhooks,
  });
  /** With `file: "absent"`, its server crashes. */
  function policy(file: string, objects: object[] = [], more = "") {
    const pod = { volumes: [{ name: "tls", secret: { secretName: "tls" } }] };
    const container = {
      image,
      command: undefined,
      args: ["webhook", "--port=8443", "--tls-cert-file=/tls/$(FILE)", "--tls-private-key-file=/tls/pem"],
      envFrom: [{ configMapRef: { name: "settings" } }],
      env: [{ name: "RESTART_FOR", value: file }],
      volumeMounts: [{ name: "tls", mountPath: "/tls" }],
      readinessProbe: { tcpSocket: { port: 8443 }, periodSeconds: 1 },
    };
    const all = [
      namespace("shop"),
      definition("Widget"),
      { apiVersion: "v1", kind: "Secret", metadata: { name: "tls", namespace: "shop" }, stringData: { pem } },
      configMap("shop", "settings", { FILE: file }),
      service("hook"),
      workload("Deployment", "hook", { pod, container }),
      configuration("Validating", webhook("maps", "/configmaps", "", "configmaps")),
      configuration(
        "Mutating",
        webhook("widgets", "/mutating-custom-resource", "lab.test", "widgets"),
        webhook("more", "/mutating-configmaps", "", "configmaps"),
      ),
      ...objects,
    ];
    return { after: addon("policy", all, more) };
  }
  const left = () =>
    lab.kube.do(
      "get crd,namespaces,validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,apiservices -o name",
    );

  it("install a webhook's server, its CRD and an object that it changes", async () => {
    image = await pushAgnhost();
    pem = await bash(
      `openssl req -x509 -newkey rsa:2048 -nodes -keyout - -days 1 -subj /CN=hook -addext subjectAltName=DNS:hook.shop.svc 2>/dev/null`,
    );
    const cluster = { certificates: { kubeletServing: true } };
    const stages = () => lab.kube.do("get widget w -n shop -o jsonpath={.data}");
    await lab.up({
      cluster,
      controlPlanes: { cp: h1 },
      workers: { w: h2 },
      ...policy("pem", [widget({ "mutation-start": "yes" })]),
    });
    expect(await stages()).to.include("mutation-stage-1");
    await lab.up(policy("pem", [widget({ "mutation-start": "yes", more: "a" })]));
    expect(await stages())
      .to.include("mutation-stage-2")
      .and.include("more");
    expect(
      await answerTo(lab.kube, "create configmap bad --from-literal=webhook-e2e-test=webhook-disallow"),
    ).to.include("denied the request");
    await lab.expectSettled("--refresh");
  });

  it("remove all that while the server is down", async () => {
    await lab.kube.do("scale deploy hook -n shop --replicas=0");
    await eventually("the lock-out", async () =>
      (await answerTo(lab.kube, "create configmap a --dry-run=server")).includes("failed calling webhook"),
    );
    await lab.up({ after: "" });
    expect(await left()).not.to.match(/widgets|shop|\/hook/);
  });

  it("install a webhook whose server crashes, mend that through a ConfigMap, and leave no exemption", async () => {
    await lab.up(policy("absent", [], "wait: false"));
    await eventually("the lock-out", async () =>
      (await answerTo(lab.kube, "create configmap a --dry-run=server")).includes("failed calling webhook"),
    );
    await lab.up(policy("pem"));
    expect(
      await lab.kube.do("get validatingwebhookconfigurations,mutatingwebhookconfigurations -o json"),
    ).not.to.include("exemption");
    await lab.up({ after: "" });
  });

  it("keep their records past a policy that denies every ConfigMap", async () => {
    const head = { apiVersion: "admissionregistration.k8s.io/v1", metadata: { name: "no-maps" } };
    const resourceRules = [{ apiGroups: [""], apiVersions: ["v1"], operations: ["*"], resources: ["configmaps"] }];
    const rule = {
      ...head,
      kind: "ValidatingAdmissionPolicy",
      spec: { matchConstraints: { resourceRules }, validations: [{ expression: "false" }] },
    };
    const binding = {
      ...head,
      kind: "ValidatingAdmissionPolicyBinding",
      spec: { policyName: "no-maps", validationActions: ["Deny"] },
    };
    await lab.up({ after: addon("rules", [rule, binding]) });
    await eventually("the lock-out", async () =>
      (await answerTo(lab.kube, "create configmap a --dry-run=server")).includes("denied request"),
    );
    await lab.up({ after: "" });
    expect(await lab.kube.do("get validatingadmissionpolicies -o name")).to.match(
      /^\S+pulumi-kubeadm-network-policies$/,
    );
  });

  it("install, change and remove metrics-server", async () => {
    const server = await pushMetricsServer();
    for (const resolution of ["12s", "13s"]) {
      await lab.up({ after: addon("metrics", metricsServer(server, resolution)) });
      await eventually("kubectl top", async () => /h1 +\d+m[^]*h2 +\d+m/.test(await lab.kube.do("top nodes")));
      expect(await lab.kube.do("get deploy metrics -n shop -o jsonpath={..args}")).to.include(resolution);
    }
    await lab.expectSettled("--refresh");
    await lab.up({ after: "" });
    expect(await left()).not.to.match(/shop|metrics(?!-)/);
  });
});
