import { expect } from "chai";
import { publishContainerd } from "../../lab/build/mirror";
import { h1, h2, h3, h4, h5 } from "../../lab/host";
import { MIRROR_URL } from "../../lab/settings";
import { etcdMembers, restartedBy, scenario } from "../../support/scenario";
import { underLoad } from "../../support/under-load";

const HOSTS = [h1, h2, h3, h4, h5];
const source = { containerdUrl: `${MIRROR_URL}/containerd-{version}-linux-{arch}.tar.gz` };
/** It tells its version, and does not start. */
const BROKEN = `printf '#!/bin/sh\\n[ "$1" != --version ] || exec echo containerd v2.1.99\\n[ $# = 0 ] || exit 0\\necho no good >&2; exit 1' >containerd`;

scenario("the container runtime of 3 + 2", { hosts: 5 }, (lab) => {
  const withVersion = (containerdVersion: string) => lab.withCluster({ install: { source, containerdVersion } });
  const running = async () =>
    (await lab.kube.do("get nodes -o jsonpath={..containerRuntimeVersion}")).match(/\d+\.\d+(?=\.)/g);

  it("starts on containerd 1.7, of which the preview warns", async () => {
    await lab.up({ containerd: 1, controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4, w2: h5 } });
    await lab.kube.serve("web", { replicas: 2 });
    await lab.kube.budget("web", 1);
    const warnings = (await lab.previewed())
      .split("Diagnostics:")
      .at(-1)!
      .match(/containerd 1\.7\.\d+ is older than/g);
    expect(warnings).to.have.length(1);
  });

  it("puts the old one back on the first node, if the new one does not start", async () => {
    const edit = withVersion(await publishContainerd(2, BROKEN));
    let output = "";
    const attempt = async () => (output = await lab.failedUp(edit));
    expect(await restartedBy(HOSTS.slice(1), () => underLoad(lab, attempt))).to.deep.equal({});
    expect(output).to.match(/a \([^]*no good[^]*What it had before is back, and running/);
    expect(await running()).to.deep.equal(Array(5).fill("1.7"));
    expect(await lab.kube.do("get nodes -o jsonpath={..unschedulable}")).to.equal("");
    // With containerd 1.7, some of h1's pods may yet start again because of the rollback.
    const { h1: ofFirst = [], ...others } = await restartedBy(HOSTS, () => lab.up());
    expect([ofFirst.filter((name) => ["containerd", "kubelet"].includes(name)), others]).to.deep.equal([[], {}]);
  });

  it("goes to 2.1 with no failed Service request", async () => {
    const version = await publishContainerd(2);
    const steps = await lab.edit(withVersion(version)).preview();
    expect(steps.find(({ kind }) => kind === "WorkerNode")?.plan).to.include.members([
      "drain",
      `change containerd to ${version}`,
    ]);
    await underLoad(lab, () => lab.up());
    expect(await running()).to.deep.equal(Array(5).fill("2.1"));
    expect(await etcdMembers(h1)).to.have.length(3);
    expect(await lab.kube.fetch("web", h1)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });

  it("refuses to go back to 1.7, before any node is drained", async () => {
    const edit = withVersion(await publishContainerd(1));
    const attempt = async () => expect(await lab.failedUp(edit)).to.include("cannot take over the containers of 2.x");
    expect(await restartedBy(HOSTS, attempt)).to.deep.equal({});
  });
});
