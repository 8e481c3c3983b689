import { expect } from "chai";
import { containerOf, flagsOf, podDifferences, readinessUrl, renderPod } from "../../provider/config/render/static-pod";
import type { PodSettings } from "../../provider/stored/pod-record";
import type { StaticPod } from "../../provider/stored/static-pod";

const httpGet = { host: "127.0.0.1", path: "/healthz", port: "probe-port", scheme: "HTTPS" as const };
const BASE: StaticPod = {
  spec: {
    containers: [
      {
        command: ["kube-scheduler", "--kubeconfig=k", "--leader-elect=true"],
        image: "scheduler:v1.34.3",
        livenessProbe: { httpGet, periodSeconds: 10 },
        ports: [{ name: "probe-port", containerPort: 10259 }],
        volumeMounts: [],
      },
    ],
    volumes: [],
  },
};
const wishes = (more: Partial<PodSettings> = {}): PodSettings => ({ flags: [], mounts: [], inputsHash: "0", ...more });

/** What follows when `edit` is made by hand to a pod rendered for `before`, and the program then says `after`. */
function rerender(before: PodSettings, edit: (pod: StaticPod) => unknown, after = before) {
  const { pod: live, owned } = renderPod("scheduler", BASE, before, "old");
  edit(live);
  const rendering = renderPod("scheduler", BASE, after, "new", live, owned);
  return { ...rendering, differences: podDifferences(rendering, live) };
}
const add =
  (...words: string[]) =>
  (pod: StaticPod) =>
    containerOf(pod).command.push(...words);

describe("a static pod", () => {
  it("gets a readiness probe where kubeadm gives none", () => {
    const { pod } = renderPod("scheduler", BASE, wishes({ probes: { readiness: { periodSeconds: 30 } } }), "r");
    expect(containerOf(pod).readinessProbe).to.deep.include({ httpGet, periodSeconds: 30, failureThreshold: 3 });
    expect(readinessUrl(pod)).to.equal("https://127.0.0.1:10259/healthz");
  });

  it("keeps a foreign flag, in one word or two, and does not restart for it", () => {
    const { pod, differences } = rerender(wishes({ flags: ["--a=1"] }), add("--kz", "2"));
    expect([flagsOf(pod), differences]).to.deep.equal([
      ["--kubeconfig=k", "--kz=2", "--leader-elect=true", "--a=1"],
      [],
    ]);
  });

  it("keeps the volume that came with it", () => {
    const { pod, differences } = rerender(wishes(), (live) => {
      live.spec.volumes.push({ name: "theirs", hostPath: { path: "/x" } });
      containerOf(live).volumeMounts.push({ name: "theirs", mountPath: "/x" });
    });
    expect([pod.spec.volumes.map(({ name }) => name), differences]).to.deep.equal([["theirs"], []]);
  });

  const restarts: [string, ReturnType<typeof rerender>, string[]][] = [
    ["a flag that the user removed", rerender(wishes({ flags: ["--a=1"] }), add(), wishes()), ["--a differs"]],
    ["a foreign flag that null removes", rerender(wishes(), add("--a=1"), wishes({ flags: ["!a"] })), ["--a differs"]],
    ["a default that was edited by hand", rerender(wishes(), add("--leader-elect=false")), ["--leader-elect differs"]],
    [
      "a new order",
      rerender(wishes({ flags: ["--a=1", "--b=1"] }), add(), wishes({ flags: ["--b=1", "--a=1"] })),
      ["its flags are in another order"],
    ],
    ["a file that is no longer mounted", rerender(wishes({ mounts: ["/f"] }), add(), wishes()), ["its volumes differ"]],
    [
      "a mounted file's content",
      rerender(wishes(), add(), wishes({ inputsHash: "1" })),
      ["its files or resources differ"],
    ],
  ];
  for (const [name, { differences }, expected] of restarts)
    it(`restarts for ${name}`, () => void expect(differences).to.deep.equal(expected));
});
