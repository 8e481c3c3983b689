import { X509Certificate } from "node:crypto";
import { expect } from "chai";
import { h1, h2, h3 } from "../../lab/host";
import { eventually } from "../../lab/wait";
import { on } from "../../support/kube";
import { scenario } from "../../support/scenario";

scenario("short-lived certificates", { hosts: 3 }, (lab) => {
  const after =
    "exports.expiry = { ca: cluster.caExpiresAt, kubeconfig: cluster.kubeconfigExpiresAt, a: nodes.a.certificatesExpireAt, b: nodes.b.certificatesExpireAt };";
  const expiry = async () => (await lab.stack.outputs<{ expiry: Record<string, string> }>()).expiry;
  const minutesLeft = (date: string | undefined) => (Date.parse(date!) - Date.now()) / 60_000;

  it("last as long as the program says", async () => {
    await lab.up({
      cluster: { certificates: { validity: "1h", caValidity: "2d" } },
      controlPlanes: { a: h1, b: h2 },
      workers: { w: h3 },
      after,
    });
    const { ca, ...others } = await expiry();
    expect(minutesLeft(ca)).to.be.closeTo(2 * 24 * 60, 20);
    for (const date of Object.values(others)) expect(minutesLeft(date)).to.be.within(40, 60);
    await lab.expectSettled();
  });

  it("are renewed, with the kubeconfig, once they are within renewBefore", async () => {
    const { kubeconfig } = await lab.stack.outputs();
    lab.edit({ cluster: { certificates: { validity: "3h", caValidity: "2d", renewBefore: "2h" } } });
    expect((await lab.stack.run("preview")).output).to.include("so `pulumi up` renews them");
    await lab.up();
    const { a, b, kubeconfig: credential } = await expiry();
    for (const date of [a, b, credential]) expect(minutesLeft(date)).to.be.within(160, 180);
    expect((await lab.stack.outputs()).kubeconfig).not.to.equal(kubeconfig);
    await lab.expectSettled("--refresh");
  });

  it("are recovered after they have expired, the kubelet's too", async () => {
    // kubeadm itself issues them for two seconds, and a power cut then ends every connection made with the old ones.
    const brief = `kubectl --kubeconfig /etc/kubernetes/admin.conf get configmap kubeadm-config -n kube-system -o jsonpath={.data.ClusterConfiguration} | sed 's/^certificateValidityPeriod:.*/certificateValidityPeriod: 2s/' >/root/brief.yaml`;
    for (const host of [h1, h2]) await host.run(brief);
    for (const host of [h2, h3]) {
      const issue = `kubeadm kubeconfig user --client-name system:node:${host.name} --org system:nodes --validity-period 2s --config /root/brief.yaml`;
      const pem = await h1.run(`${issue} 2>/dev/null | sed -nE 's/ *client-(certificate|key)-data: //p' | base64 -d`);
      await host.run(`echo '${pem}' >/var/lib/kubelet/pki/kubelet-client-current.pem; sync`);
    }
    for (const host of [h1, h2]) await host.run("kubeadm certs renew all --config /root/brief.yaml; sync");
    const pem = await h2.run("cat /etc/kubernetes/pki/apiserver.crt");
    await eventually("them to expire", () => Date.parse(new X509Certificate(pem).validTo) + 3000 < Date.now());
    await Promise.all([h1, h2, h3].map((host) => host.reboot().then(() => host.booted())));
    expect(await lab.kube.do("get nodes").catch(() => "down")).to.equal("down");
    await lab.up({}, "--refresh");
    await eventually("every node", async () => Object.values(await lab.kube.readiness()).every(Boolean));
    await lab.kube.serve("web", on(h3));
    for (const host of [h1, h2]) expect(await lab.kube.fetch("web", host)).to.equal("hello");
    await lab.expectSettled("--refresh");
  });
});
