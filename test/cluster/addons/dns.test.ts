import { expect } from "chai";
import { h1, h2 } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { scenario } from "../../support/scenario";

scenario(
  "1 + 1 with settings that are rare, and a CoreDNS that was edited by hand",
  { hosts: 2, versions: [PREVIOUS_KUBERNETES, KUBERNETES] },
  (lab) => {
    const system = (...args: string[]) => lab.kube.run(["-n", "kube-system", ...args]);
    const patch = (what: string, body: object, type = "merge") =>
      system("patch", what, `--type=${type}`, "-p", JSON.stringify(body));
    const image = () => system("get", "deploy/coredns", "-o", "jsonpath={..image}");
    const resolves = async (name: string) => expect(await lab.kube.fetchUrl(`http://${name}`, h2)).to.equal("hello");
    const worker = {
      host: h2,
      kubeletExtraArgs: { port: "10350" },
      sysctls: { "net.ipv4.conf.lxc*.rp_filter": "0x2" },
    };
    let address: string;

    it("fit in a /24, with a kubelet beside a program on its usual port", async () => {
      await h2.run(`ip link add lxc1 type veth peer name lxc2; sysctl -qw net.ipv4.conf.lxc1.rp_filter=1
      systemd-run /usr/sbin/sshd -D -p 10250`);
      await lab.up({
        cluster: {
          version: PREVIOUS_KUBERNETES,
          networking: { podSubnet: "10.244.0.0/24" },
          controllerManager: { extraArgs: { "node-cidr-mask-size": "26" } },
        },
        controlPlanes: { cp: h1 },
        workers: { w: worker },
      });
      expect((await lab.kube.node("h2")).spec.podCIDR).to.equal("10.244.0.64/26");
    });

    it("have a pattern of sysctls set, mended and taken back, and see no drift in a value's spelling", async () => {
      const values = () => h2.run("sysctl -n net.ipv4.conf.lxc1.rp_filter");
      await h1.run(
        "sed -i -E 's/^(syncFrequency: ).*/\\10m0s/' /var/lib/kubelet/config.yaml; grep -q 0m0s /var/lib/kubelet/config.yaml",
      );
      await lab.expectSettled("--refresh");
      await h2.run("sysctl -qw net.ipv4.conf.lxc1.rp_filter=0");
      await lab.up({}, "--refresh");
      expect(await values()).to.equal("2");
      await lab.up({ workers: { w: { ...worker, sysctls: undefined } } });
      expect(await values()).to.equal("1");
    });

    it("keep a hosts file beside the Corefile when stubDomains is set, and follow its edits", async () => {
      await lab.kube.serve("web");
      address = await lab.kube.do("get service web -o jsonpath={.spec.clusterIP}");
      const base = await system("get", "configmap/coredns", "-o", "jsonpath={.data.Corefile}");
      const zones = `own.test:53 {\n  hosts /etc/coredns/own\n}\nmade.test:53 {\n  template IN A {\n    answer "{{ .Name }} 60 IN A ${address}"\n  }\n  template IN AAAA {\n    rcode NOERROR\n  }\n}\n`;
      await patch("configmap/coredns", { data: { Corefile: `${base}\n${zones}`, own: `${address} a.own.test\n` } });
      await patch(
        "deploy/coredns",
        [
          { op: "add", path: "/spec/template/spec/volumes/0/configMap/items/-", value: { key: "own", path: "own" } },
          { op: "add", path: "/spec/template/spec/tolerations/-", value: { key: "mine", operator: "Exists" } },
        ],
        "json",
      );
      await system("rollout", "status", "deploy/coredns");
      await lab.up(lab.withCluster({ coreDns: { stubDomains: { "_msdcs.corp.example": ["192.0.2.53"] } } }));
      await resolves("a.own.test");
      await patch("configmap/coredns", { data: { own: `${address} a.own.test b.own.test\n` } });
      // A change of a pod has its kubelet bring its volumes up to date.
      await system("annotate", "pods", "-l", "k8s-app=kube-dns", "look=now");
      await resolves("b.own.test");
      await lab.expectSettled("--refresh");
    });

    it("are upgraded although kubeadm does not know a plugin, and keep all but CoreDNS's image", async () => {
      const before = await image();
      await lab.up(
        lab.withCluster({ version: KUBERNETES, coreDns: undefined, acceptRisks: ["containerd", "pod/default/web"] }),
      );
      await eventually("the roll-out", () => system("rollout", "status", "deploy/coredns"));
      expect(await image()).not.to.equal(before);
      expect(await system("get", "deploy/coredns", "-o", "jsonpath={..tolerations}")).to.include("mine");
      for (const name of ["b.own.test", "any.made.test"]) await resolves(name);
      await lab.expectSettled("--refresh");
    });
  },
);
