import { X509Certificate } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { haproxyConfig } from "../../../provider/config/render/endpoint";
import { h1, h2, h3, h4, h5 } from "../../lab/host";
import { runBesideServices, SERVICES_DIR, startService } from "../../lab/services";
import { NETWORK, SERVICES_ADDRESS } from "../../lab/settings";
import { restartedBy, scenario } from "../../support/scenario";
import { underLoad } from "../../support/under-load";

const hosts = [h1, h2, h3, h4, h5];
const [virtualIp, otherVirtualIp] = [`${NETWORK}.100`, `${NETWORK}.101`];
const balancer = `${SERVICES_ADDRESS}:8443`;

scenario("moving the endpoint of 3 + 2", { hosts: 5 }, (lab) => {
  const daemons = () =>
    Promise.all(hosts.map((host) => host.run("ps -eo comm | grep -E '^(haproxy|keepalived)' | sort -u")));
  const moveTo = (endpoint: unknown) => lab.withCluster({ endpoint });

  /** `running` is what serves the endpoint on the control planes and on the workers. */
  async function expectAt(server: string, running: [string, string]) {
    const files = await Promise.all(
      hosts.map((host) => host.run("cd /etc/kubernetes; cat admin.conf 2>/dev/null || cat kubelet.conf")),
    );
    const maps = await Promise.all(
      ["kube-proxy -n kube-system", "cluster-info -n kube-public"].map((map) =>
        lab.kube.do(`get configmap ${map} -o jsonpath={.data}`),
      ),
    );
    for (const text of [...files, ...maps]) expect(text).to.include(`server: https://${server}`);
    expect(await lab.kube.do("get configmap kubeadm-config -n kube-system -o jsonpath={.data}")).to.include(server);
    expect(await daemons()).to.deep.equal([0, 0, 0, 1, 1].map((role) => running[role]));
    expect(Object.values(await lab.kube.readiness())).to.deep.equal([true, true, true, true, true]);
    await lab.expectSettled("--refresh");
  }

  it("is built with the default", async () => {
    await lab.up({ controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4, w2: h5 } });
    await lab.kube.serve("web", { replicas: 2 });
  });

  it("changes nothing for an endpoint that does not work", async () => {
    const names = () =>
      h2
        .run("cat /etc/kubernetes/pki/apiserver.crt")
        .then((pem) => new X509Certificate(pem).subjectAltName!.split(", ").sort());
    const before = await names();
    const restarted = await restartedBy(hosts, async () => {
      const output = await lab.failedUp(lab.withCluster({ endpoint: balancer, timeouts: { retry: "5s" } }));
      expect(output).to.match(/does not lead to the API server[^]*The cluster still uses its old endpoint/);
      expect(await lab.failedUp(moveTo({ virtualIp: SERVICES_ADDRESS }))).to.include("it is in use");
      await lab.up();
    });
    expect([restarted, await names()]).to.deep.equal([{}, before]);
    await expectAt("127.0.0.1:6444", ["haproxy", "haproxy"]);
  });

  it("goes to a virtual IP", async () => {
    await underLoad(lab, () => lab.up(moveTo({ virtualIp })));
    await expectAt(`${virtualIp}:6443`, ["keepalived", ""]);
  });

  it("goes to another virtual IP, and leaves the first up while a program uses it", async () => {
    await h5.run(
      `systemd-run -q --unit holdout curl -sN --cacert /etc/kubernetes/pki/ca.crt --cert /var/lib/kubelet/pki/kubelet-client-current.pem https://${virtualIp}:6443/api/v1/services?watch=1`,
    );
    await underLoad(lab, async () => {
      expect(await lab.up(moveTo({ virtualIp: otherVirtualIp }))).to.include(
        "the old endpoint stays up, since curl on w2 still uses it",
      );
      await h5.run(
        `curl -fsS --cacert /etc/kubernetes/pki/ca.crt https://${virtualIp}:6443/readyz; systemctl stop holdout`,
      );
      await lab.up();
    });
    expect((await Promise.all(hosts.map((host) => host.run("ip addr")))).join()).not.to.include(`${virtualIp}/`);
    await expectAt(`${otherVirtualIp}:6443`, ["keepalived", ""]);
  });

  it("goes to a load balancer, although the run is killed halfway", async () => {
    writeFileSync(
      join(SERVICES_DIR, "haproxy.cfg"),
      haproxyConfig([h1, h2, h3].map(({ address }) => ({ nodeIp: address }))).replace(/bind .*/, "bind :8443"),
    );
    await startService("haproxy -f /srv/haproxy.cfg");
    await underLoad(lab, async () => {
      await lab.killUp(moveTo(balancer), /point the kubelet at the endpoint/);
      await lab.up();
    });
    await expectAt(balancer, ["", ""]);
    expect(new X509Certificate(await h1.run("cat /etc/kubernetes/pki/apiserver.crt")).subjectAltName).not.to.include(
      otherVirtualIp,
    );
  });

  it("goes back to the default, and a worker joins through it", async () => {
    await underLoad(lab, () => lab.up(moveTo(undefined)));
    await runBesideServices("busybox killall haproxy");
    await lab.up({ workers: { w1: h4 } });
    await lab.up({ workers: { w1: h4, w2: h5 } });
    await expectAt("127.0.0.1:6444", ["haproxy", "haproxy"]);
    expect(await lab.kube.fetch("web", h5)).to.equal("hello");
  });
});
