// Only the virtual machine's kernel has NFT_QUEUE.
import { expect } from "chai";
import { pushPolicyEngine } from "../../lab/build/add-ons";
import { h1 } from "../../lab/host";
import { VirtualMachine } from "../../lab/virtual-machine";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { scenario } from "../../support/scenario";

const vm = new VirtualMachine(2);
const HOUR = 3_600_000;

scenario("NetworkPolicies on a virtual machine", { hosts: 1 }, (lab) => {
  let address: string;
  const policy = (name: string, ingress: object[]) => ({
    apiVersion: "networking.k8s.io/v1",
    kind: "NetworkPolicy",
    metadata: { name, namespace: "default" },
    spec: { podSelector: { matchLabels: { app: "web" } }, policyTypes: ["Ingress"], ingress },
  });
  const reaches = (client: string) =>
    lab.kube.do(`exec deploy/${client} -- timeout 5 wget -qO- http://${address}`).then(
      (answer) => answer === "hello",
      () => false,
    );

  it("are enforced by default: a deny, and then an allow", async () => {
    await pushPolicyEngine();
    await vm.create(1);
    // The control plane is a container, and runs none of these pods. Its list of modules is made up.
    await h1.run(
      'mkdir -p "/lib/modules/$(uname -r)"; echo kernel/nft_queue.ko >"/lib/modules/$(uname -r)/modules.builtin"',
    );
    await lab.up({
      cluster: { timeouts: { retry: "15m" } },
      controlPlanes: { cp: h1 },
      workers: { w: { host: vm.address } },
    });
    await Promise.all(["web", "friend", "stranger"].map((name) => lab.kube.serve(name, on(vm))));
    address = await lab.kube.do("get pods -l app=web -o jsonpath={.items[0].status.podIP}");
    expect(await reaches("friend")).to.equal(true);
    await lab.kube.apply(policy("deny", []));
    await eventually("the deny", async () => !(await reaches("friend")));
    await lab.kube.apply(policy("allow", [{ from: [{ podSelector: { matchLabels: { app: "friend" } } }] }]));
    await eventually("the allow", () => reaches("friend"));
    expect(await reaches("stranger")).to.equal(false);
    await lab.expectSettled("--refresh");
  }).timeout(HOUR);

  it("stop counting with networkPolicy: false", async () => {
    await lab.up({ cni: { networkPolicy: false } });
    expect(await vm.run("nft list tables")).not.to.include("kube-network-policies");
    await eventually("the stranger's request", () => reaches("stranger"));
  }).timeout(HOUR);
});
