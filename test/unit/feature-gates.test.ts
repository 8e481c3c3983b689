import { expect } from "chai";
import { nodeSettings } from "../../provider/config/node-settings";
import { clusterForControlPlane } from "../../provider/config/resource-inputs";
import { parseCluster } from "../../provider/config/settings";
import type { Bag } from "../../provider/config/values/objects";
import { UNKNOWN } from "../../provider/config/values/unknown";
import { proxyHazards } from "../../provider/plan/hazards/proxy";
import { setupOf } from "../../provider/plan/hazards/setup";
import { toWire } from "../../sdk/wire";

const cluster = (args: Bag) =>
  parseCluster("c", toWire({ version: "1.34.3", featureGates: { B: true, A: "false" }, ...args }));

describe("featureGates", () => {
  it("reach every component, and a component's own gate wins", () => {
    const parsed = cluster({
      scheduler: { extraArgs: ["--v=2", "--feature-gates=B=false, C=true"] },
      controllerManager: { extraArgs: { "feature-gates": null } },
      nodeDefaults: { kubelet: { featureGates: { A: true } } },
    });
    const { apiServer, scheduler, controllerManager, kubeProxy } = parsed.settings;
    expect([apiServer, scheduler, controllerManager].map(({ extraArgs }) => extraArgs)).to.deep.equal([
      ["--feature-gates=A=false,B=true"],
      ["--v=2", "--feature-gates=A=false,B=false,C=true"],
      ["!feature-gates"],
    ]);
    expect(kubeProxy).to.deep.equal({ featureGates: { A: false, B: true } });
    expect(nodeSettings("worker", "w", { host: "a" }, { cluster: parsed }).kubelet).to.deep.equal({
      featureGates: { A: true, B: true },
    });
  });

  it("do not bring back a kube-proxy that is off", () =>
    void expect(cluster({ kubeProxy: false }).settings.kubeProxy).to.equal(false));

  it("make the flags unknown while a gate is", () =>
    void expect(cluster({ featureGates: { A: UNKNOWN } }).settings.apiServer.extraArgs).to.equal(UNKNOWN));

  it("refuse a gate that is written as a flag", () =>
    void expect(() => cluster({ featureGates: { "A=true": true } })).to.throw(/is not the name of a feature gate/));
});

describe("a proxy in the API server's env", () => {
  const warns = (env: Bag) => {
    const { settings } = cluster({ apiServer: { env } });
    return (
      proxyHazards(setupOf({ cluster: clusterForControlPlane("c", settings), controlPlanes: [] }, settings.networking))
        .length > 0
    );
  };

  it("is warned of until NO_PROXY covers the cluster", () =>
    void expect(
      ["", ".svc,10.96.0.0/12", "10.0.0.0/8, .svc"].map((exempt) =>
        warns({ https_proxy: "http://p", no_proxy: exempt }),
      ),
    ).to.deep.equal([true, true, false]));
});
