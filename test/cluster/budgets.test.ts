// Counts, which a slow machine hardly moves. test/operations/budgets.test.ts has exact ones, and the benchmark has the times.
import { join } from "node:path";
import { expect } from "chai";
import { setTimeout as sleep } from "node:timers/promises";
import { roundTripsIn, timedOn } from "../bench/programs";
import { h1, h2, h3 } from "../lab/host";
import { KUBERNETES } from "../lab/releases";
import { eventually } from "../lab/wait";
import { prepareHosts } from "../support/by-hand";
import { scenario } from "../support/scenario";

const BUDGETS = { programs: 1900, roundTrips: 260, requests: 130 };
const POLICY_FILE = "/etc/kubernetes/audit-policy.json";
const POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitStages: ["RequestReceived", "ResponseStarted"],
  rules: [{ level: "Metadata", users: ["kubernetes-admin"] }],
};

scenario("the cost of 1 + 2", { hosts: 3 }, (lab) => {
  it("is within its budgets for a build from prepared hosts", async () => {
    await prepareHosts({ version: KUBERNETES, controlPlanes: [h1], workers: [h2, h3] });
    const apiServer = {
      extraArgs: { "audit-policy-file": POLICY_FILE, "audit-log-path": "/audit/log" },
      extraVolumes: [{ name: "audit", hostPath: "/var/log/audit", mountPath: "/audit", pathType: "DirectoryOrCreate" }],
    };
    const install = { source: "preinstalled", registries: null, containerdConfig: null };
    const files = { [POLICY_FILE]: { content: JSON.stringify(POLICY), mountInto: ["apiServer"] } };
    const timeline = (lab.stack.env.PULUMI_KUBEADM_TIMELINE = join(lab.stack.dir, "timeline.svg"));
    const { programs } = await timedOn([h1, h2, h3], () =>
      lab.up({
        cluster: { install, apiServer, endpoint: h1.address },
        containerd: 1,
        controlPlanes: { cp: { host: h1, files } },
        workers: { a: h2, b: h3 },
      }),
    );
    const requests = Number(await h1.run(`grep -vc '"userAgent":"kubeadm' /var/log/audit/log`));
    const found = { programs, roundTrips: roundTripsIn(timeline), requests };
    console.log(`      ${JSON.stringify(found)}`);
    for (const [name, budget] of Object.entries(BUDGETS))
      expect(found[name as keyof typeof found], name).to.be.within(budget / 3, budget);
  });

  it("has DNS pods that have started apart, and were never moved", async () => {
    const pods = await lab.kube.pods("-n kube-system -l k8s-app=kube-dns");
    expect(new Set(pods.map(({ spec }) => spec.nodeName)).size).to.equal(2);
    expect(await h1.succeeds(`grep -q '"verb":"delete"' /var/log/audit/log`)).to.equal(false);
  });

  it("lets a worker come to rest, with ten seconds in which it starts no program", async () => {
    await eventually("the worker to settle", async () => {
      const { programs } = await timedOn([h3], () => sleep(10_000));
      return programs === 0;
    });
  });

  // The script also looks once a minute, which cannot explain one repair after another within these waits.
  it("puts back rules and routes as soon as they go", async () => {
    const isWhole =
      "iptables -C FORWARD -j PULUMI-KUBEADM; iptables -t nat -C POSTROUTING -j PULUMI-KUBEADM; [ $(ip route show proto 107 | wc -l) = 2 ]";
    const breakages = [
      "iptables -F",
      "iptables -t nat -F POSTROUTING",
      "ip route flush proto 107",
      "ip link set kubeadm-vx down",
      "ip link del kubeadm-vx",
      "pkill -x xtables-monitor; iptables -F FORWARD",
    ];
    for (const breakage of breakages) {
      await h3.run(breakage);
      await eventually(`the repair of ${breakage}`, () => h3.succeeds(isWhole), 25);
    }
  });
});
