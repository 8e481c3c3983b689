import { expect } from "chai";
import { h1, h2, h3, h4 } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { answerTo } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { code } from "../../support/program";
import { scenario } from "../../support/scenario";

const POLICY = {
  apiVersion: "networking.k8s.io/v1",
  kind: "NetworkPolicy",
  metadata: { name: "deny", namespace: "default" },
  spec: { podSelector: {}, policyTypes: ["Ingress"] },
};

scenario("the defaults of 3 + 1", { hosts: 4 }, (lab) => {
  const controlPlanes = { a: h1, b: h2, c: h3 };
  const worker = { host: h4, hooks: { beforeReset: { note: { run: "touch /root/ours" } } } };
  const tryPolicy = () =>
    lab.kube
      .run(["create", "--dry-run=server", "-f", "-"], JSON.stringify(POLICY))
      .catch((error: Error) => error.message);
  const awaitRefusal = () =>
    eventually("the refusal", async () => /Nothing would enforce.*lacks the module nft_queue/.test(await tryPolicy()));

  it("refuse a NetworkPolicy that the kernels cannot enforce, also after the refusal was deleted", async () => {
    await lab.up({ controlPlanes, workers: { w: worker } });
    await awaitRefusal();
    await lab.kube.do("delete validatingadmissionpolicybinding pulumi-kubeadm-network-policies");
    await eventually("the refusal to end", async () => (await tryPolicy()).includes("created"));
    await lab.up({}, "--refresh");
    await awaitRefusal();
  });

  it("leave policies to an engine of the user's own, and then make a cluster that has some choose", async () => {
    await lab.up({ cni: { networkPolicy: false } });
    await eventually("the policy", () => lab.kube.apply(POLICY).then(() => true));
    expect(await lab.failedUp({ cni: {} })).to.match(/must choose[^]*default\/deny/);
    expect(await lab.failedUp({ cni: { networkPolicy: true } })).to.match(/cannot enforce[^]*nft_queue/);
    await lab.up();
    expect(await answerTo(lab.kube, "get networkpolicy deny")).to.include("deny");
  });

  it("leave no plain copy of a Secret in any member's database or log, although the run is killed", async () => {
    const holders = () => Promise.all([h1, h2, h3].map((host) => host.run("grep -rla sesame /var/lib/etcd | wc -l")));
    await writeMarker(lab.kube);
    expect(await holders()).to.deep.equal(["2", "2", "2"]);
    await lab.killUp({ cluster: { encryptSecrets: true } }, /\bb: .*defragment etcd/);
    await lab.up();
    expect(await holders()).to.deep.equal(["0", "0", "0"]);
    for (const host of [h1, h2, h3]) {
      await host.run("pkill -KILL -x etcd");
      await eventually("the member to start from what is left", () =>
        expectMarker(lab.kube.through(host)).then(() => true),
      );
    }
    await lab.up({ cluster: {} });
    await lab.expectSettled("--refresh");
    await writeMarker(lab.kube, "later");
    expect(await holders()).to.deep.equal(["0", "0", "0"]);
  });

  it("run no hook that was written into the cluster, and the program's own once that is undone", async () => {
    const [secret] = /secret\/pulumi-kubeadm-node-\S+/.exec(await lab.kube.do("get secrets -n kube-system -o name"))!;
    const own = await lab.kube.do(`get -n kube-system ${secret} -o jsonpath={.data.json}`);
    const store = (json: string) =>
      lab.kube.run(["patch", "-n", "kube-system", secret, "-p", JSON.stringify({ data: { json } })]);
    await store(btoa(atob(own).replace("/root/ours", "/root/theirs")));
    const edit = {
      name: "lab",
      workers: {},
      clusterOpts: { parent: code('new pulumi.ComponentResource("lab:Team", "team")') },
    };
    expect(await lab.failedUp(edit)).to.include("will not run the hooks");
    await store(own);
    await lab.up(edit);
    expect(await h4.run("ls /root | grep -E 'ours|theirs'")).to.equal("ours");
  });
});
