import { expect } from "chai";
import fc from "fast-check";
import { imageTagsOf } from "../../provider/config/image-tags";
import { nodeSettings } from "../../provider/config/node-settings";
import { FLAGS, hasTableOfMinor, isTabled, releaseInTag } from "../../provider/config/release-flags";
import { clusterForControlPlane, memberSettings } from "../../provider/config/resource-inputs";
import { parseCluster } from "../../provider/config/settings";
import { NEWEST_MINOR, NEWEST_TESTED, OLDEST_MINOR } from "../../provider/config/values/versions";
import { clusterFaults, nodeFaults } from "../../provider/plan/hazards/release-flags";
import { clusterSettings } from "../support/settings";
import { TABLED } from "../../provider/config/release-tables";

const faultsOf = (version: string, args: object, foreign = {}) =>
  clusterFaults(clusterForControlPlane("c", clusterSettings("c", { version, ...args })), foreign);
const apiServer = (...extraArgs: string[]) => ({ apiServer: { extraArgs } });
const etcd = (flag: string, imageTag?: string) => ({ etcd: { extraArgs: [flag], imageTag } });

describe("a release's flags and gates", () => {
  const cases: [string, object, string?][] = [
    ["1.37.2", apiServer("--audit-log-maxag=3"), 'is not known to Kubernetes 1.37. Did you mean "audit-log-maxage"?'],
    ["1.37.2", { featureGates: { NoSuchGate: true } }, "NoSuchGate of kube-apiserver is not known"],
    ["1.37.2", apiServer("--cloud-provider=external"), "was removed in Kubernetes 1.33"],
    ["1.32.3", apiServer("--cloud-provider=external")],
    ["1.34.3", apiServer("--tls-curve-preferences=29"), "comes only with Kubernetes 1.36"],
    ["1.37.2", etcd("--experimental-initial-corrupt-check=true"), "was removed in etcd 3.7"],
    ["1.37.2", etcd("--experimental-initial-corrupt-check=true", "3.6.8-0")],
    ["1.37.2", etcd("--feature-gates=InitialCorruptCheck=true")],
    ["1.37.2", etcd("--anything=1", "latest")],
    ["1.37.2", apiServer("--feature-gates=kube:NodeSwap=false"), "is locked to true"],
    ["1.37.2", apiServer("--feature-gates=NodeSwap=true, AllBeta=false")],
    ["1.37.2", { kubeProxy: { featureGates: { imagevolume: true } } }, 'Did you mean "ImageVolume"?'],
    // Deprecated, and so missing from the help. And an underscore is a dash to Kubernetes.
    ["1.37.2", apiServer("--apiserver-count=3", "--audit_log_maxage=3")],
    ["1.35.4", { featureGates: { ChangeContainerStatusOnKubeletRestart: true } }],
    ["1.37.2", { apiServer: { extraArgs: [{ name: "cloud-provider", value: null }] } }],
  ];
  for (const [version, args, expected] of cases)
    it(`${version} ${expected ? "refuses" : "takes"} ${JSON.stringify(args)}`, () => {
      const [fault] = faultsOf(version, args);
      if (expected)
        expect(`${fault?.problem}. ${fault?.next} ${fault?.isCertain}`).to.include(expected).and.match(/true$/);
      else expect(fault).to.equal(undefined);
    });

  it("only doubts an unknown name in a later patch release, but not a removed one", () => {
    const faults = faultsOf("1.37.99", apiServer("--brand-new=1", "--cloud-provider=external"));
    expect(faults.map(({ isCertain }) => isCertain)).to.deep.equal([false, true]);
  });

  it("judges a flag that is only on the machine, until the program takes it away", () => {
    const foreign = { apiServer: ["--cloud-provider=external"] };
    expect(faultsOf("1.33.4", {}, foreign)[0]?.next).to.include('{ "cloud-provider": null } in apiServer.extraArgs');
    expect(
      faultsOf("1.33.4", { apiServer: { extraArgs: [{ name: "cloud-provider", value: null }] } }, foreign),
    ).to.deep.equal([]);
  });

  it("takes all that our own arguments imply, in every release", () => {
    const implied = {
      profile: "cis",
      cloudProvider: "external",
      oidc: [{ issuer: "https://id.example.com", audiences: ["k"] }],
    };
    for (const version of TABLED.kubernetes) {
      const cluster = parseCluster("c", { version, ...implied });
      const node = memberSettings(nodeSettings("controlPlane", "a", { host: "a" }, { cluster }), version);
      expect(nodeFaults({ ...node, cluster: clusterForControlPlane("c", cluster.settings) }), version).to.deep.equal(
        [],
      );
    }
  });

  it("has a table of each supported minor release, and of its etcd", () => {
    for (let minor = OLDEST_MINOR; minor <= NEWEST_MINOR; minor++) {
      expect(hasTableOfMinor("kubelet", `1.${minor}.0`), `1.${minor}`).to.equal(true);
      expect(isTabled("etcd", releaseInTag(imageTagsOf(`1.${minor}.99`).etcd)), `etcd of 1.${minor}`).to.equal(true);
    }
    expect(isTabled("apiServer", NEWEST_TESTED)).to.equal(true);
  });

  it("finds any flag with one letter missing", () => {
    const names = [...FLAGS.apiServer].flatMap(([name, minors]) =>
      minors.includes(37) && name.length > 8 ? name : [],
    );
    fc.assert(
      fc.property(fc.constantFrom(...names), fc.nat(), (name, place) => {
        const at = 1 + (place % (name.length - 1));
        const typo = name.slice(0, at) + name.slice(at + 1);
        fc.pre(!FLAGS.apiServer.has(typo));
        expect(faultsOf("1.37.2", apiServer(`--${typo}=1`))[0]?.next).to.match(/^Did you mean/);
      }),
    );
  });

  for (const pair of [
    ["oidc-issuer-url", "authentication-config"],
    ["authorization-mode", "authorization-config"],
  ])
    it(`refuses ${pair.join(" beside ")}`, () => {
      expect(() => faultsOf("1.37.2", apiServer(...pair.map((name) => `--${name}=/x`)))).to.throw(
        `both --${pair[0]} and --${pair[1]}`,
      );
    });
});
