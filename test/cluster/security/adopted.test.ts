import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import ts from "typescript";
import { h1, h2 } from "../../lab/host";
import { privateKey } from "../../lab/lab";
import { KUBERNETES } from "../../lab/releases";
import { KEY_FILE } from "../../lab/settings";
import { failedControls } from "../../support/benchmark";
import { buildCluster, prepareHosts } from "../../support/by-hand";
import { cli } from "../../support/cli";
import { expectMarker, writeMarker } from "../../support/marker";
import { restartedBy, scenario } from "../../support/scenario";
import { Stack } from "../../support/stack";

scenario("hardening 1 + 1 that was built by hand", { hosts: 2 }, (lab) => {
  const layout = { version: KUBERNETES, controlPlanes: [h1], workers: [h2] };
  const cluster = { adopt: true, endpoint: `${h1.address}:6443`, install: { registries: null } };

  it("takes the profile and a rotation of everything in one edit", async () => {
    await prepareHosts(layout);
    await buildCluster(layout);
    await lab.up({ cluster, containerd: 1, controlPlanes: { cp: h1 }, workers: { w: h2 }, cni: false });
    await writeMarker(lab.kube);
    await h1.run("cp /etc/kubernetes/super-admin.conf /root/leaked.conf");
    const rotate = { ca: "1", serviceAccountKey: "1", encryptionKey: "1", kubeconfig: "1" };
    await lab.up(lab.withCluster({ profile: "cis", certificates: { autoRenew: true }, rotate }));
    expect(await failedControls([h1], [h2])).to.deep.equal([]);
    await expectMarker(lab.kube);
    const works = (kubeconfig: string) => h1.succeeds(`kubectl --kubeconfig ${kubeconfig} get nodes`);
    expect([await works("/root/leaked.conf"), await works("/etc/kubernetes/super-admin.conf")]).to.deep.equal([
      false,
      true,
    ]);
    await lab.expectSettled("--refresh");
  });

  it("is adopted again under its id, by the program that discover prints, and nothing restarts", async () => {
    const { id } = await lab.stack.outputs();
    const { stdout } = await cli("discover", "-i", KEY_FILE, "-F", "none", `ops@${h1.address}`);
    expect(stdout).to.include('profile: "cis"').and.include("autoRenew: true").and.not.include("--profiling");
    lab.stack.remove();
    lab.stack = await Stack.create("discovered");
    const program = `${stdout.replace("autoRenew: true", "")}export const id = cluster.id;`;
    writeFileSync(
      join(lab.stack.dir, "index.js"),
      ts.transpile(program, { module: ts.ModuleKind.CommonJS, target: ts.ScriptTarget.ES2022 }),
    );
    await lab.stack.run("config", "set", "--secret", "sshKey", "--", privateKey());
    expect(await restartedBy([h1, h2], () => lab.stack.up())).to.deep.equal({});
    await lab.expectSettled("--refresh");
    expect((await lab.stack.outputs()).id).to.equal(id);
    expect(await h1.succeeds("systemctl is-active pulumi-kubeadm-renew.timer")).to.equal(true);
  });
});
