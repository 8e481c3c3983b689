// What container hosts cannot show, since they share the outer machine's kernel.
import { expect } from "chai";
import { h1 } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { hasKvm, VirtualMachine } from "../../lab/virtual-machine";
import { on } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { leftovers, scenario } from "../../support/scenario";

const vm = new VirtualMachine(2);
/** An emulated machine is slow. */
const cluster = { timeouts: { retry: "15m" } };
const HOUR = 3_600_000;
const own = { host: vm.address, kernelModules: ["ip_vs"], sysctls: { "vm.max_map_count": 262144 } };
const kernel = () => vm.run("tail -n +2 /proc/swaps; ls -d /sys/module/ip_vs || true; sysctl -n vm.max_map_count");
const bootId = () => vm.run("cat /proc/sys/kernel/random/boot_id");
const SET_UP = "/sys/module/ip_vs\n262144";

scenario("a virtual machine as a worker", { hosts: 1 }, (lab) => {
  it("joins with cgroup v2, swap in fstab and modules to load", async () => {
    await vm.create(1);
    expect(await kernel()).to.match(/^\/dev\/vdb/);
    expect(await vm.succeeds("test -e /sys/fs/cgroup/cgroup.controllers -a ! -e /sbin/apparmor_parser")).to.equal(true);
    await lab.up({ cluster, controlPlanes: { cp: h1 }, workers: { w: own } });
    expect(await kernel()).to.equal(SET_UP);
  }).timeout(HOUR);

  it("runs a pod that AppArmor confines, and that reaches DNS and is reached", async () => {
    await lab.kube.serve("web", { ...on(vm), securityContext: { appArmorProfile: { type: "RuntimeDefault" } } });
    expect(await lab.kube.do("exec deploy/web -- cat /proc/1/attr/current")).to.include("(enforce)");
    for (const from of [h1, vm]) expect(await lab.kube.fetch("web", from)).to.equal("hello");
  });

  it("comes back from a reboot as it was", async () => {
    const before = await bootId();
    await lab.up({ workers: { w: { ...own, maintenance: { id: "1", reboot: true } } } });
    expect(await bootId()).not.to.equal(before);
    expect(await kernel()).to.equal(SET_UP);
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
  });

  it("is left clean", async () => {
    await lab.up({ workers: {} });
    expect(await leftovers(vm)).to.equal("");
  });
});

scenario("a virtual machine as the control plane", { hosts: 0 }, (lab) => {
  // Under emulation, the API server takes many minutes to start.
  const canRun = hasKvm() || !!process.env.LAB_SLOW;

  it("runs a cluster on cgroup v2", async function () {
    if (!canRun) this.skip();
    await vm.create(2);
    const probes = { liveness: { timeoutSeconds: 60 }, startup: { failureThreshold: 90 } };
    const patient = { extraArgs: { "leader-elect": "false" } };
    await lab.up({
      // The machine has cgroup v2, whatever the container hosts have.
      cluster: { ...cluster, probes, controllerManager: patient, scheduler: patient, nodeDefaults: { kubelet: null } },
      controlPlanes: { cp: own },
      cni: { networkPolicy: false },
    });
    expect(await lab.kube.readiness()).to.deep.equal({ h2: true });
    expect(await lab.kube.do("get node h2 -o jsonpath={..kubeletVersion}")).to.equal(`v${KUBERNETES}`);
    expect(await vm.run("cat /proc/$(pgrep -x etcd)/cgroup")).to.match(/^0::\/kubepods/);
    await writeMarker(lab.kube);
  }).timeout(2 * HOUR);

  it("comes back from a reboot with its data, and runs a pod", async function () {
    if (!canRun) this.skip();
    const before = await bootId();
    await lab.up({ controlPlanes: { cp: { ...own, maintenance: { id: "1", reboot: true } } } });
    expect(await bootId()).not.to.equal(before);
    await expectMarker(lab.kube);
    await lab.kube.serve("web");
    expect(await lab.kube.fetch("web", vm)).to.equal("hello");
  }).timeout(HOUR);
});
