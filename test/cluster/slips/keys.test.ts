import { expect } from "chai";
import { h1, h2 } from "../../lab/host";
import { KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { encryptedWith, ENCRYPTION_FILE, encryptionConfig } from "../../support/encryption";
import { expectMarker, writeMarker } from "../../support/marker";
import { ETCDCTL, leftovers, restartedBy, scenario } from "../../support/scenario";
import { UP } from "../../support/stack";

scenario("slips with encryption keys", { hosts: 2 }, (lab) => {
  const rewrite = () => lab.kube.do(`annotate secrets -A --all --overwrite at=${Date.now()}`);
  const keysOnMachine = async () => (await h1.run(`cat ${ENCRYPTION_FILE}`)).match(/\b(one|two)\b/g);

  before(async () => {
    await lab.up({ cluster: encryptedWith("one", "identity"), controlPlanes: { cp: h1 }, cni: false });
    await writeMarker(lab.kube);
  });

  it("keeps a new first key through the rollback of its edit", async () => {
    const cluster = { ...encryptedWith("two", "one", "identity"), scheduler: { extraArgs: ["--v=nope"] } };
    const run = lab.edit({ cluster }).start(...UP);
    await run.printed(/restart kube-apiserver$/m);
    await eventually("a Secret to be written with the new key", () =>
      h1.succeeds(`export KUBECONFIG=/etc/kubernetes/admin.conf
        kubectl --request-timeout 2s annotate secret marker --overwrite at=$(date +%s%N)
        ${ETCDCTL} get /registry/secrets/default/marker | grep -aq k8s:enc:secretbox:v1:two`),
    );
    expect((await run.finished).output).to.include("What it had before is back, and running");
    await expectMarker(lab.kube);
  });

  it("refuses each way of taking away a key that stored data needs", async () => {
    await lab.up({ cluster: encryptedWith("two", "one", "identity") });
    await rewrite();
    await lab.up({ cluster: encryptedWith("one", "two", "identity") });
    const restarted = await restartedBy([h1], async () => {
      for (const cluster of [encryptedWith("one", "identity"), { ...encryptedWith("one"), version: KUBERNETES }])
        expect(await lab.failedUp({ cluster })).to.match(/needs? the key "two"/);
      expect(await lab.refused({ cluster: {} })).to.match(/writes with the key "one"/);
      const moved = { cluster: encryptedWith("one", "identity"), controlPlanes: { other: h2 } };
      expect(await lab.failedUp(moved)).to.match(/needs? the key "two"/);
    });
    expect([restarted, await keysOnMachine()]).to.deep.equal([{}, ["one", "two"]]);
    await lab.up();
    expect(await leftovers(h2)).to.equal("");
  });

  it("drops a key once no stored data needs it", async () => {
    await rewrite();
    await lab.up({ cluster: encryptedWith("one") });
    expect(await keysOnMachine()).to.deep.equal(["one"]);
    await expectMarker(lab.kube);
  });

  it("keeps a file that a flag names, also without mountInto, and also if the flag was added by hand", async () => {
    const [path, note] = ["/etc/kubernetes/pki/keys.yaml", "/etc/kubernetes/pki/tokens.csv"];
    const apiServer = { extraArgs: [`--encryption-provider-config=${path}`] };
    const files = { [path]: { content: encryptionConfig("one") } };
    await lab.up({ cluster: { apiServer, controlPlane: { files: { ...files, [note]: { content: "" } } } } });
    expect(await lab.refused({ cluster: { apiServer } })).to.include(`--encryption-provider-config names ${path}`);
    await h1.run(
      `sed -i 's,^\\( *\\)- "kube-apiserver"$,&\\n\\1- --token-auth-file=${note},' /etc/kubernetes/manifests/kube-apiserver.yaml`,
    );
    await eventually("the hand edit", () => h1.succeeds("pgrep -f 'kube-apiserver --token-[a]uth'"));
    expect(await lab.failedUp({ cluster: { apiServer, controlPlane: { files } } })).to.include(
      `--token-auth-file names ${note}`,
    );
    expect(await h1.succeeds(`test -e ${path} -a -e ${note}`)).to.equal(true);
  });
});
