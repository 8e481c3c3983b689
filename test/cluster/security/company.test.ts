import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { pushMetricsServer } from "../../lab/build/add-ons";
import { promtool } from "../../lab/build/roots";
import { h1, h2 } from "../../lab/host";
import { CHECKOUT } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { cliIn } from "../../support/cli";
import { issue, issueCa, type Issued, startIssuer } from "../../support/company";
import { answerTo } from "../../support/kube";
import { namespace, workload } from "../../support/manifests";
import { restartedBy, scenario } from "../../support/scenario";

scenario("1 + 1 in a company, with its CA, its sign-on and metrics", { hosts: 2 }, (lab) => {
  let [root, intermediate]: Issued[] = [];
  let issuer: Awaited<ReturnType<typeof startIssuer>>;
  const oidc = (audience: string, prefix?: string) => [
    { issuer: issuer.url, audiences: [audience], caCertificate: root!.certificate, prefix },
  ];
  /** The status, followed by who the API takes the caller for. curl fails unless the company's root vouches for the server. */
  const whoIs = (credentials: string) =>
    h2.run(
      `curl -sS --cacert /root/root.crt ${credentials} -w '%{http_code}' -H 'Content-Type: application/json' -d '{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}' https://${h1.address}:6443/apis/authentication.k8s.io/v1/selfsubjectreviews`,
    );
  const bearer = (aud: string, groups = ["ops"]) =>
    `-H 'Authorization: Bearer ${issuer.tokenFor({ sub: "kim", aud, groups })}'`;

  async function expectCompanyChain() {
    expect(await h2.run(`curl -sS --cacert /root/root.crt https://${h1.address}:6443/readyz`)).to.equal("ok");
    expect(await whoIs("--cert /root/colleague.pem"))
      .to.match(/40[13]$/)
      .and.not.include("colleague");
  }

  async function expectAutoscaling(name: string) {
    await eventually("kubectl top", async () => /h1 +\d+m[^]*h2 +\d+m/.test(await lab.kube.do("top nodes")));
    const resources = { requests: { cpu: "10m" }, limits: { cpu: "50m" } };
    await lab.kube.apply(
      workload("Deployment", name, { container: { command: ["sh", "-c", "while :; do :; done"], resources } }),
    );
    await lab.kube.do(`-n shop autoscale deploy ${name} --min 1 --max 2`);
    await eventually(
      "a second replica",
      async () => (await lab.kube.do(`-n shop get deploy ${name} -o jsonpath={.spec.replicas}`)) === "2",
    );
    await lab.kube.do(`-n shop delete deploy,hpa ${name}`);
  }

  it("is built, and is trusted through the company's root, whose key and other certificates stay outside", async () => {
    root = await issueCa("root");
    intermediate = await issueCa("clusters", root, 1);
    const colleague = await issue("/O=system:masters/CN=colleague", ["extendedKeyUsage=clientAuth"], intermediate);
    await h2.write("/root/root.crt", root.certificate);
    await h2.write("/root/colleague.pem", colleague.certificate + intermediate.certificate + colleague.privateKey);
    issuer = await startIssuer(h2, root);
    await pushMetricsServer();
    await lab.up({
      cluster: {
        metrics: true,
        oidc: oidc("kubernetes"),
        podSecurity: { enforce: "baseline", exemptNamespaces: ["storage"] },
        certificates: { authority: intermediate },
      },
      controlPlanes: { cp: h1 },
      workers: { w: h2 },
      after: "exports.identifier = cluster.providerArgs.clusterIdentifier;",
    });
    await expectCompanyChain();
    const line = intermediate.privateKey.split("\n")[5]!;
    expect(
      await h1.run(`grep -rlF -- '${line}' /etc /var/lib/pulumi-kubeadm /var/log /run/pulumi-kubeadm* || true`),
    ).to.equal("");
    expect((await lab.stack.run("stack", "export")).stdout).not.to.include(line);
    expect((await lab.stack.run("stack", "output", "identifier")).stdout).to.equal(
      (await lab.stack.run("stack", "output", "id")).stdout,
    );
    await lab.expectSettled("--refresh");
  });

  it("refuses a CA that may not sign another", async () => {
    const authority = await issueCa("servers", root, 0);
    expect(await lab.refused(lab.withCluster({ certificates: { authority } }))).to.include("path length of 0");
  });

  it("holds pods to its level, except in the exempt namespaces", async () => {
    for (const name of ["shop", "storage"]) await lab.kube.apply(namespace(name));
    const run = (where: string) => answerTo(lab.kube, `run root -n ${where} --image x --privileged --dry-run=server`);
    await eventually("the exempt pod", async () => (await run("storage")).includes("created"));
    expect(await run("default")).to.include('violates PodSecurity "baseline');
  });

  it("answers kubectl top, and scales a busy Deployment", () => expectAutoscaling("before"));

  it("logs a token in with its groups, and no other audience's, and takes an edit with no restart", async () => {
    await eventually("the login", async () => (await whoIs(bearer("kubernetes"))).endsWith("201"));
    expect(await whoIs(bearer("kubernetes"))).to.match(/"oidc:kim"[^]*"oidc:ops"/);
    expect(await whoIs(bearer("wiki"))).to.match(/401$/);
    expect(await restartedBy([h1, h2], () => lab.up(lab.withCluster({ oidc: oidc("wiki", "") })))).to.deep.equal({});
    await eventually("the new audience", async () => (await whoIs(bearer("wiki"))).includes('"kim"'));
    expect(await whoIs(bearer("wiki", ["system:masters"]))).to.match(/401$/);
  });

  it("prints its status as metrics", async () => {
    const { code, output } = await cliIn(lab.stack, "status", "--prometheus");
    expect(code, output).to.equal(0);
    expect(output)
      .to.include('pulumi_kubeadm_problems{cluster="lab"} 0')
      .and.include('pulumi_kubeadm_node_ready{cluster="lab",node="w",role="worker"} 1');
    await promtool(output, "check", "metrics");
    const rules = readFileSync(join(CHECKOUT, "examples/monitoring/alerts.yaml"), "utf8");
    expect(await promtool(rules, "check", "rules")).to.include("SUCCESS");
  });

  it("does all that after its CA is rotated", async () => {
    await lab.up(lab.withCluster({ rotate: { ca: "1" } }));
    await expectCompanyChain();
    await expectAutoscaling("after");
    await lab.expectSettled("--refresh");
  });

  it("drops the company's chain, and takes it back, with no restart", async () => {
    const isTrusted = () => h2.succeeds(`curl -sS --cacert /root/root.crt https://${h1.address}:6443/readyz`);
    const edit = (authority?: Issued) =>
      restartedBy([h1], () => lab.up(lab.withCluster({ certificates: { authority } })));
    expect(await edit()).to.deep.equal({});
    await eventually("the chain to go", async () => !(await isTrusted()));
    expect(await edit(intermediate)).to.deep.equal({});
    await eventually("the chain to come back", isTrusted);
  });
});
