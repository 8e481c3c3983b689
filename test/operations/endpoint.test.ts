import { expect } from "chai";
import { a, b, itIsSafe, program, refusal, runningCluster, small } from "./support";

const KUBELET_CONF = "/etc/kubernetes/kubelet.conf";
const HAPROXY = "/etc/pulumi-kubeadm/haproxy.cfg";
const moved = small({ cluster: { endpoint: "10.213.0.3:8443" } });

describe("moving the endpoint", () => {
  itIsSafe({
    given: () => runningCluster(small()),
    run: (stack) => stack.up(moved),
    events: ["h4: restart kubelet", "h1: remove HAProxy", "h4: remove HAProxy"],
    always(stack) {
      const { files } = stack.host("h4");
      if (files.get(KUBELET_CONF)!.content.includes(":6444"))
        expect(files.has(HAPROXY), "the kubelet's way to the API").to.equal(true);
    },
  });

  it("changes no node if one of them cannot use the new one", async () => {
    const stack = await runningCluster(small());
    stack.host("h4").cannotReach = "10.213.0.3";
    const { message, events } = await refusal(stack, () => stack.up(moved));
    expect(message).to.match(/does not lead to the API server[^]*still uses its old endpoint/);
    expect([events, await stack.up(small())]).to.deep.equal([[], []]);
  });

  it("does not begin while a worker is down", async () => {
    const stack = await runningCluster(small());
    stack.host("h4").isUp = false;
    expect(await refusal(stack, () => stack.up(moved))).to.deep.include({ events: [] });
  });
});

describe("an etcd that has filled its quota", () => {
  const two = program({ controlPlanes: { a, b }, workers: {} });
  itIsSafe({
    async given() {
      const stack = await runningCluster(two);
      stack.world.etcdSpace = { hasAlarm: true, large: ["h1", "h2"] };
      await stack.refresh();
      return stack;
    },
    run: (stack) => stack.up(two),
    events: ["compact", "h2: defragment", "h1: defragment", "disarm"],
    skipsReads: true,
  });
});

describe("a fragmented etcd", () => {
  it("is left alone by an edit whose preview did not name it, and defragmented after a refresh", async () => {
    const stack = await runningCluster(program({ controlPlanes: { a }, workers: {} }));
    stack.world.etcdSpace = { hasAlarm: false, large: ["h1"] };
    const edited = program({ controlPlanes: { a }, workers: {}, cluster: { rotate: { kubeconfig: "1" } } });
    expect(await stack.up(edited)).not.to.include("h1: defragment");
    await stack.refresh();
    expect(await stack.up(edited)).to.deep.equal(["h1: defragment"]);
  });
});
