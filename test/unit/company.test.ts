// The arguments for a company's CA, sign-on and Pod Security, and the metrics of `status`.
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { authorityProblem, crossSigned } from "../../provider/clients/x509";
import { metricsManifest } from "../../provider/config/metrics";
import { parseCluster } from "../../provider/config/settings";
import { printMetrics } from "../../sdk/cli/print-metrics";
import type { Report } from "../../sdk/cli/status";
import { issue, issueCa, type Issued } from "../support/company";

const parsed = (args: object) => parseCluster("c", { version: "1.37.2", ...args }).settings;

describe("a company's CA", () => {
  let root: Issued;
  let narrow: Issued;
  before(async () => {
    root = await issueCa("root");
    narrow = await issueCa("narrow", root, 1);
  });

  it("signs the cluster's under the same name, key and key id, and for no longer than it lasts", async () => {
    const own = await issueCa("kubernetes");
    const leaf = new X509Certificate((await issue("/CN=api", ["authorityKeyIdentifier=keyid"], own)).certificate);
    const signed = new X509Certificate(await crossSigned(own.certificate, { ...narrow, key: narrow.privateKey }));
    const issuer = new X509Certificate(narrow.certificate);
    expect([leaf.checkIssued(signed), leaf.verify(signed.publicKey), signed.verify(issuer.publicKey)]).not.to.include(
      false,
    );
    expect(Date.parse(signed.validTo)).to.be.at.most(Date.parse(issuer.validTo) + 1000);
  });

  it("is refused with the reason if clients would not accept what it signs", async () => {
    const below = await issueCa("below", narrow);
    const cases: [Issued & { chain?: string }, RegExp][] = [
      [{ ...narrow, chain: root.certificate }, /^undefined$/],
      [await issue("/CN=server", ["basicConstraints=CA:false"], root), /may not sign certificates/],
      [await issueCa("last", root, 0), /path length of 0/],
      [{ ...below, chain: narrow.certificate }, /path length of 1/],
      [{ ...below, chain: root.certificate }, /does not come next/],
      [{ ...narrow, privateKey: root.privateKey }, /not that of its certificate/],
      [{ ...narrow, privateKey: "~/ca.key" }, /cannot be read/],
    ];
    for (const [authority, expected] of cases) expect(String(authorityProblem(authority))).to.match(expected);
  });
});

describe("arguments that imply settings", () => {
  const login = { issuer: "https://login.example.com", audiences: ["k"] };
  const refusals: [object, RegExp][] = [
    [{ oidc: [{ ...login, issuer: "http://login.example.com" }] }, /https/],
    [{ oidc: [{ ...login, issuer: `${login.issuer}/.well-known/openid-configuration` }] }, /iss claim/],
    [{ oidc: [login, { ...login, prefix: "b:" }] }, /one issuer twice/],
    [{ oidc: [login, { ...login, issuer: "https://b.example.com" }] }, /Give each a prefix/],
    [{ oidc: [{ ...login, prefix: "system:" }] }, /Kubernetes' own/],
    [{ oidc: [login], apiServer: { extraArgs: [`--oidc-issuer-url=${login.issuer}`] } }, /Remove one/],
    [{ podSecurity: {}, apiServer: { extraArgs: ["--admission-control-config-file=/etc/a"] } }, /no effect/],
    [{ metrics: true, certificates: { kubeletServing: false } }, /verify the kubelets/],
    [{ profileExceptions: { profiling: "why" } }, /id of a control/],
  ];
  for (const [args, expected] of refusals)
    it(`refuse ${JSON.stringify(args)}`, () => expect(() => parsed(args)).to.throw(expected));

  it("take metrics-server from imageRepository", () => {
    expect(metricsManifest(parsed({ install: { imageRepository: "mirror.example.com/k8s" } }))).to.include(
      "mirror.example.com/k8s/metrics-server/metrics-server:v",
    );
  });
});

describe("a status as metrics", () => {
  const report = {
    name: 'a "b"',
    isApiUp: false,
    hasBackupSchedule: true,
    nodes: [{ name: "cp", role: "controlPlane" }],
    expiries: [{ what: "The CA", at: "2030-01-01T00:00:00Z" }],
    ...{ problems: [{}], unfinished: [], drift: [] },
  } as unknown as Report;
  const text = printMetrics([report], 0);

  it("quotes names, and leaves out what could not be read", () => {
    expect(text.split("\n")).to.include.members([
      'pulumi_kubeadm_api_up{cluster="a \\"b\\""} 0',
      'pulumi_kubeadm_expiry_timestamp_seconds{cluster="a \\"b\\"",what="The CA"} 1893456000',
    ]);
    expect(text).not.to.include("pulumi_kubeadm_node_ready{");
  });

  it("has each metric that the example's rules use", () => {
    const rules = readFileSync(join(__dirname, "../../examples/monitoring/alerts.yaml"), "utf8");
    for (const name of rules.match(/pulumi_kubeadm_\w+/g)!) expect(text).to.include(`# TYPE ${name} gauge`);
  });
});
