// Users and Addons, through edits in which Pulumi does not delete them as it usually would.
import { expect } from "chai";
import { FIXTURE_KUBERNETES } from "../../fixtures/fixture";
import { h1, h2 } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { hasAccess } from "../../support/kube";
import { restartedBy, scenario } from "../../support/scenario";
import { DESTROY } from "../../support/stack";

const USER = (name: string) =>
  `exports.${name} = new ClusterUser("${name}", { cluster, roles: [{ clusterRole: "cluster-admin" }] }).kubeconfig;`;
const ADDON = (name: string, opts = {}) =>
  `new Addon("${name}", { cluster, manifests: ['${JSON.stringify({ apiVersion: "v1", kind: "ConfigMap", metadata: { name } })}'] }, ${JSON.stringify(opts)});`;

scenario("who keeps access, and what stays", { hosts: 2 }, (lab) => {
  const backup = { directory: "/var/backups/k", schedule: "yearly" };
  const configMaps = async () => (await lab.kube.do("get configmaps -o name")).match(/(?<=\/)(?!kube-root)\S+/g);

  it("names an administrator in the preview", async () => {
    await lab.up({
      cluster: { backup },
      controlPlanes: { cp: h1 },
      workers: { w: h2 },
      after: ADDON("kept", { retainOnDelete: true }),
    });
    lab.edit({ after: [USER("alice"), USER("bob"), USER("carol"), ADDON("one"), ADDON("two")].join("") });
    expect((await lab.stack.summary()).join(" ")).to.include(
      "add the user alice, with cluster-admin in the whole cluster",
    );
    await lab.up();
  });

  it("only reports an Addon that the state has lost", async () => {
    const [older, { after }] = [await lab.stack.exported(), lab.spec];
    await lab.up({ after: after + ADDON("lost") });
    await lab.stack.import(older);
    expect(await lab.up({ after })).to.include('the objects of the Addon "lost"');
  });

  it("ends a user, and an Addon's objects, that leave in the edit that renames the cluster", async () => {
    const { alice, bob } = await lab.stack.outputs();
    const edit = { name: "renamed", after: [USER("bob"), USER("carol"), ADDON("two")].join("") };
    expect(await restartedBy([h1, h2], () => lab.up(edit))).to.deep.equal({});
    expect([await hasAccess(h1, alice!), await hasAccess(h1, bob!)]).to.deep.equal([false, true]);
    expect(await configMaps()).to.deep.equal(["kept", "lost", "two"]);
    await lab.expectSettled("--refresh");
  });

  it("keeps a protected cluster's Addons and users through destroy --exclude-protected", async () => {
    await lab.up({ clusterOpts: { protect: true } });
    const { bob } = await lab.stack.outputs();
    await lab.stack.destroy("--exclude-protected");
    expect([await hasAccess(h1, bob!), await configMaps()]).to.deep.equal([true, ["kept", "lost", "two"]]);
    await lab.expectSettled();
    await lab.up({ clusterOpts: { protect: false } });
  });

  it("gives no revoked user back to an older state and its program", async () => {
    const [older, { after }, { carol }] = [await lab.stack.exported(), lab.spec, await lab.stack.outputs()];
    await lab.up({ after: USER("bob") + ADDON("two") });
    const newer = await lab.stack.exported();
    await lab.stack.import(older);
    expect(await lab.failedUp({ after })).to.include("its access has been revoked");
    await lab.stack.import(newer);
    expect(await hasAccess(h1, carol!)).to.equal(false);
  });

  it("reports a user whom neither the state nor the program has, and then ends that access", async () => {
    const [older, { after }] = [await lab.stack.exported(), lab.spec];
    await lab.up({ after: after + USER("dave") });
    const { dave } = await lab.stack.outputs();
    await lab.stack.import(older);
    expect(await lab.up({ after })).to.match(/pulumi-user-dave-\w+ has access that the program does not grant/);
    expect(await lab.previewed()).to.include("ends the access of pulumi-user-dave");
    await lab.up();
    expect(await hasAccess(h1, dave!)).to.equal(false);
  });

  it("ends a user who is removed after a destroy that was refused for a paused node", async function () {
    // Older engines cannot destroy past `protect`.
    if (KUBERNETES === FIXTURE_KUBERNETES) this.skip();
    await lab.up({ workers: { w: { host: h2, paused: true } }, after: USER("bob") + USER("erin") + ADDON("two") });
    const { erin } = await lab.stack.outputs();
    expect(await lab.stack.failure(...DESTROY, "--ignore-protect", "--run-program")).to.include("paused");
    await lab.up({ workers: { w: h2 }, after: USER("bob") + ADDON("two") });
    expect(await hasAccess(h1, erin!)).to.equal(false);
  });

  it("and after one that was refused for its last backup", async () => {
    const { bob } = await lab.stack.outputs();
    await h1.run(`rm -rf ${backup.directory}; mkdir -p /var/backups; touch ${backup.directory}`);
    expect(await lab.stack.failure(...DESTROY)).to.include("last backup");
    await h1.run(`rm ${backup.directory}`);
    expect(await restartedBy([h1, h2], () => lab.up({ after: ADDON("two") }))).to.deep.equal({});
    expect([await hasAccess(h1, bob!), await configMaps()]).to.deep.equal([false, ["kept", "lost", "two"]]);
    await lab.expectSettled("--refresh");
  });
});
