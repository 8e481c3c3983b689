import { expect } from "chai";
import { EXCLUSION_LABEL } from "../../../provider/config/settings";
import { h1, h2, h3 } from "../../lab/host";
import { on } from "../../support/kube";
import { leftovers, scenario } from "../../support/scenario";

/** Notes the stage, and how the Node stands at that moment. */
const NOTE = `state=$(kubectl get node "$NODE_NAME" -o json | tr -d ' \\n')
case $state in *'"${EXCLUSION_LABEL}":"true"'*) flags=excluded ;; esac
case $state in *'"unschedulable":true'*) flags="$flags cordoned" ;; esac
echo "$HOOK $STEP $NODE_NAME $(kubectl get pods --field-selector "spec.nodeName=$NODE_NAME" -o name | wc -l) $flags" >>/root/hooks.log`;
const note = (step: string) => ({ run: NOTE, on: "controlPlane", env: { STEP: step } });

scenario("removing a node", { hosts: 3 }, (lab) => {
  const takeNotes = async () =>
    (await h1.run("cat /root/hooks.log; rm /root/hooks.log")).split("\n").map((line) => line.trim());
  const drain = { timeout: "8s", gracePeriod: "1s", excludeFromLoadBalancers: true, loadBalancerDelay: "1s" };
  const hooks = {
    beforeDrain: {
      "2-second": note("b"),
      "1-first": note("a"),
      "3-optional": { run: "echo no luck; exit 3", onFailure: "warn" },
    },
    afterDrain: { only: note("c") },
    beforeUncordon: { only: note("d") },
    beforeReset: {
      only: note("e"),
      local: {
        run: '#!/bin/bash\r\n[[ -e /etc/kubernetes/kubelet.conf ]] && echo "$NODE_ROLE $NODE_IP" >/root/facts\r\n',
      },
    },
  };

  it("runs the join hooks around the join, once", async () => {
    const joining = (stage: string) => ({
      log: { run: `echo ${stage} $(ls /etc/kubernetes/kubelet.conf 2>/dev/null) >>/root/joins` },
    });
    const around = { beforeJoin: joining("before"), afterJoin: joining("after") };
    const stale = { beforeDrain: { stale: note("stale") } };
    await lab.up({
      controlPlanes: { cp: { host: h1, hooks: around } },
      workers: { w1: { host: h2, hooks: { ...around, ...stale } }, w2: h3 },
    });
    await lab.up({ workers: { w1: { host: h2, drain, hooks }, w2: h3 } });
    for (const host of [h1, h2])
      expect(await host.run("cat /root/joins")).to.equal("before\nafter /etc/kubernetes/kubelet.conf");
  });

  it("is stopped by a disruption budget, and leaves the node in service", async () => {
    await lab.kube.serve("web", on(h2));
    await lab.kube.budget("web", 1);
    const [pod] = await lab.kube.awaitPods("web", 1);
    const output = await lab.failedUp({ workers: { w2: h3 } });
    expect(output).to.include(
      `default/${pod!.metadata.name} cannot be evicted: The disruption budget web needs 1 healthy pods`,
    );
    expect(output).to.include('the beforeDrain hook "3-optional" failed: no luck');
    expect(await takeNotes()).to.deep.equal([
      "beforeDrain a h2 1",
      "beforeDrain b h2 1",
      "beforeUncordon d h2 1 excluded cordoned",
    ]);
    const { metadata, spec } = await lab.kube.node("h2");
    expect(spec.unschedulable).to.equal(undefined);
    expect(metadata.labels).not.to.have.property(EXCLUSION_LABEL);
    expect((await lab.kube.awaitPods("web", 1))[0]!.metadata.uid).to.equal(pod!.metadata.uid);
    expect(await lab.kube.fetch("web", h3)).to.equal("hello");
  });

  it("finishes once the budget is gone, with its hooks in order", async () => {
    await lab.kube.do("delete pdb web");
    await lab.up({ workers: { w2: h3 } });
    expect((await takeNotes()).slice(2)).to.deep.equal([
      "afterDrain c h2 0 excluded cordoned",
      "beforeReset e h2 0 excluded cordoned",
    ]);
    expect(await h2.run("cat /root/facts")).to.equal(`worker ${h2.address}`);
    expect(await lab.kube.readiness()).to.have.keys("h1", "h3");
    expect(await leftovers(h2)).to.equal("");
  });

  it("keeps emptyDir data when told to, and a cordon that someone else set", async () => {
    await lab.kube.serve("cache", { ...on(h3), volumes: [{ name: "data", emptyDir: {} }] });
    await lab.kube.do("cordon h3");
    await lab.up({ workers: { w2: { host: h3, drain: { deleteEmptyDirData: false } } } });
    expect(await lab.failedUp({ workers: {} })).to.match(/deleteEmptyDirData is false.*default\/cache-/);
    expect((await lab.kube.node("h3")).spec.unschedulable).to.equal(true);
  });

  it("stops at a hook that fails or runs too long", async () => {
    await lab.up({
      workers: {
        w2: { host: h3, hooks: { beforeDrain: { slow: { run: "echo waiting; sleep 600", timeout: "1s" } } } },
      },
    });
    expect(await lab.failedUp({ workers: {} })).to.match(
      /cannot run the beforeDrain hook "slow":\s+waiting\s+It did not end within 1s/,
    );
    await lab.kube.awaitPods("cache", 1);
  });

  it('goes on past a budget with onTimeout "force", and past a volume that stays attached', async () => {
    await lab.kube.budget("cache", 1);
    const attach = `kubectl patch node "$NODE_NAME" --subresource status -p '{"status":{"volumesAttached":[{"name":"disk-1","devicePath":""}]}}'`;
    const forcing = {
      drain: { timeout: "3s", onTimeout: "force", volumeDetachTimeout: "2s" },
      hooks: { beforeDrain: { attach: { run: attach, on: "controlPlane" } } },
    };
    await lab.up({ workers: { w2: { host: h3, ...forcing } } });
    const output = await lab.up({ workers: {} });
    expect(output)
      .to.match(/deleting pods that did not leave[^]*default\/cache-/)
      .and.include("volumes still attached: disk-1");
    expect(await lab.kube.readiness()).to.have.keys("h1");
  });

  it("evicts nothing with the drain turned off", async () => {
    await lab.up({
      workers: { w1: { host: h2, drain: { enabled: false }, hooks: { afterDrain: { only: note("f") } } } },
    });
    await lab.kube.awaitPods("web", 1);
    await lab.up({ workers: {} });
    expect(await takeNotes()).to.deep.equal(["afterDrain f h2 1  cordoned"]);
  });
});
