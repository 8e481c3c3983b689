import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "chai";
import { h1, h2, h3 } from "../../lab/host";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../../lab/releases";
import { eventually } from "../../lab/wait";
import { failedControls } from "../../support/benchmark";
import { keysInEtcd } from "../../support/encryption";
import { answerTo, savedKubeconfig } from "../../support/kube";
import { expectMarker, writeMarker } from "../../support/marker";
import { commandLine, leftovers, restartedBy, scenario, Scenario } from "../../support/scenario";

const REQUESTS = "certificates.k8s.io/v1";

const kubeProxyLog = async (lab: Scenario, node: string) => {
  const [pod] = await lab.kube.pods(`-n kube-system -l k8s-app=kube-proxy --field-selector spec.nodeName=${node}`);
  return lab.kube.do(`logs -n kube-system ${pod!.metadata.name}`);
};

scenario(
  "a running cluster that gets the CIS profile",
  { hosts: 3, versions: [PREVIOUS_KUBERNETES, KUBERNETES] },
  (lab) => {
    it("passes the benchmark, and no API server ever rejects a kubelet on the way", async () => {
      await lab.up({ cluster: { version: PREVIOUS_KUBERNETES }, controlPlanes: { cp: h1 }, workers: { w1: h2 } });
      await writeMarker(lab.kube);
      expect(await failedControls([h1])).to.include.members(["h1: 1.1.11 and 1.1.12", "h1: 1.2.5", "h1: 1.2.30"]);
      expect(await lab.previewed(lab.withCluster({ profile: "cis" }))).to.include("below Pod Security's baseline");
      const errors: string[] = [];
      let isOver = false;
      const reading = (async () => {
        while (!isOver)
          await kubeProxyLog(lab, "h2")
            .catch((error: Error) => errors.push(error.message))
            .then(() => sleep(500));
      })();
      await lab.up().finally(() => (isOver = true));
      await reading;
      expect(errors.filter((text) => text.includes("x509"))).to.deep.equal([]);
      expect(await failedControls([h1], [h2])).to.deep.equal([]);
      expect(await kubeProxyLog(lab, "h2")).to.include("Caches are synced");
      await lab.expectSettled("--refresh");
    });

    it("encrypts the Secrets that it had, keeps them out of its audit log, and refuses privileged pods", async () => {
      expect(await keysInEtcd(h1)).to.match(/^pulumi-key-\w+$/);
      await expectMarker(lab.kube);
      await writeMarker(lab.kube, "later");
      const log = await h1.run("grep '\"secrets\"' /var/log/kubernetes/audit/audit.log | tail -n 50");
      expect(log).to.include('"name":"later"').and.not.include(btoa("sesame"));
      const key = await h1.run(
        "sed -nE 's/ *secret: \"(.*)\"/\\1/p' /etc/kubernetes/pki/pulumi-kubeadm-encryption.yaml",
      );
      expect((await lab.stack.run("stack", "export", "--show-secrets")).stdout).not.to.include(key);
      const run = (namespace: string) =>
        answerTo(lab.kube, `run root -n ${namespace} --image x --privileged --dry-run=server`);
      expect(await run("default")).to.include('violates PodSecurity "baseline');
      expect(await run("kube-system")).to.include("created");
    });

    it("still passes after a worker has joined, and after an upgrade", async () => {
      await lab.up({ workers: { w1: h2, w2: h3 } });
      expect(await kubeProxyLog(lab, "h3")).to.include("Caches are synced");
      await lab.up(lab.withCluster({ version: KUBERNETES }));
      expect(await failedControls([h1], [h2, h3])).to.deep.equal([]);
      await expectMarker(lab.kube);
      expect(await kubeProxyLog(lab, "h1")).to.include("Caches are synced");
      await lab.expectSettled("--refresh");
    });
  },
);

scenario("a new cluster with the CIS profile", { hosts: 3 }, (lab) => {
  const users = (roles: object[] | undefined) => ({
    after: roles
      ? `const user = new ClusterUser("Ops team", { cluster, roles: ${JSON.stringify(roles)}, validity: "2d" }); exports.user = user.kubeconfig;`
      : "",
  });

  it("passes the benchmark with no restart", async () => {
    const output = await lab.up({
      cluster: { profile: "cis" },
      controlPlanes: { cp: h1 },
      workers: { w1: h2, w2: h3 },
    });
    expect(output).not.to.match(/restart kube|verify kubelets/);
    expect(await failedControls([h1], [h2, h3])).to.deep.equal([]);
    await writeMarker(lab.kube);
  });

  it("approves a node's request for its own names only, whatever its Node says", async () => {
    const request = async (name: string, names: string) => {
      const pem = await h2.run(
        `openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null -subj /O=system:nodes/CN=system:node:h2 -addext subjectAltName=${names} 2>/dev/null`,
      );
      const spec = {
        request: btoa(`${pem}\n`),
        signerName: "kubernetes.io/kubelet-serving",
        usages: ["digital signature", "server auth"],
      };
      await lab.kube.run(
        ["create", "-f", "-", "--as=system:node:h2", "--as-group=system:nodes"],
        JSON.stringify({ apiVersion: REQUESTS, kind: "CertificateSigningRequest", metadata: { name }, spec }),
      );
    };
    const addresses = [
      { type: "InternalIP", address: h2.address },
      { type: "ExternalIP", address: h3.address },
    ];
    await lab.kube.run([
      "patch",
      "node",
      "h2",
      "--subresource=status",
      "--type=merge",
      "-p",
      JSON.stringify({ status: { addresses } }),
    ]);
    await request("other-address", `DNS:h2,IP:${h3.address}`);
    await request("other-name", "DNS:h3");
    await request("the-api", "DNS:h2,DNS:kubernetes.default.svc");
    await request("own", `DNS:h2,IP:${h2.address}`);
    // Requests are judged in their order.
    await eventually("the approval", () => lab.kube.do("get csr own -o jsonpath={.status.certificate}"));
    expect(await lab.kube.do("get csr other-address other-name the-api -o jsonpath={..conditions}")).to.equal("");
  });

  it("gives a ClusterUser only its roles, and refuses it once it is deleted", async () => {
    await lab.up(
      users([
        { clusterRole: "view", namespace: "default" },
        { clusterRole: "edit", namespace: "kube-public" },
      ]),
    );
    const user = await savedKubeconfig(lab.stack, "user");
    const mayDo = (...actions: string[]) =>
      Promise.all(actions.map(async (action) => (await answerTo(user, `auth can-i ${action}`)) === "yes"));
    const actions = ["list pods", "create pods -n kube-public", "list secrets", "list nodes"];
    expect(await mayDo(...actions)).to.deep.equal([true, true, false, false]);
    const steps = await lab.edit(users([{ clusterRole: "view", namespace: "default" }])).preview();
    expect(steps.map(({ kind, plan }) => [kind, plan])).to.deep.equal([
      ["ClusterUser", ["revoke edit in kube-public"]],
    ]);
    await lab.kube.do("delete rolebindings -l pulumi-kubeadm/user");
    await lab.up({}, "--refresh");
    expect(await mayDo(...actions)).to.deep.equal([true, false, false, false]);
    await lab.up(users(undefined));
    expect(await answerTo(user, "get pods")).to.include("Forbidden");
  });

  it("ends the administrator's kubeconfig once for each value, and restarts nothing", async () => {
    const rotate = (kubeconfig: string) => lab.up(lab.withCluster({ rotate: { kubeconfig } }));
    const first = await savedKubeconfig(lab.stack);
    expect(await restartedBy([h1, h2], () => rotate("1"))).to.deep.equal({});
    await rotate("2");
    const third = await savedKubeconfig(lab.stack);
    expect(await rotate("1")).to.include("has had this value before");
    expect(await answerTo(first, "get nodes")).to.include("Forbidden");
    expect(await answerTo(third, "get nodes")).to.include("h1");
  });

  it("names the control that an override breaks", async () => {
    const before = lab.spec;
    expect(await lab.previewed(lab.withCluster({ scheduler: { extraArgs: ["--profiling=true"] } }))).to.include(
      "breaks control 1.4.1",
    );
    expect(await lab.previewed(lab.withCluster({ profileExceptions: { "1.4.1": "We profile it." } }))).not.to.include(
      "breaks control",
    );
    lab.edit(before);
  });

  it("keeps its Secrets encrypted and its logs working when the profile is taken out, until it is told to decrypt", async () => {
    await lab.up(lab.withCluster({ profile: undefined }));
    expect(await keysInEtcd(h1)).to.match(/^pulumi-key-\w+$/);
    await lab.expectSettled("--refresh");
    await lab.up(lab.withCluster({ encryptSecrets: false }));
    expect(await keysInEtcd(h1)).to.deep.equal(["identity"]);
    expect((await commandLine(h1, "kube-apiserver")).join(" ")).not.to.match(
      /encryption|kubelet-certificate-authority|audit/,
    );
    await expectMarker(lab.kube);
    expect(await kubeProxyLog(lab, "h3")).to.include("Caches are synced");
    await lab.expectSettled("--refresh");
  });

  it("verifies no kubelet while a node is paused, and then announces the restart", async () => {
    const verifies = async () =>
      (await commandLine(h1, "kube-apiserver")).join().includes("kubelet-certificate-authority");
    await lab.up({
      ...lab.withCluster({ certificates: { kubeletServing: true } }),
      workers: { w1: h2, w2: { host: h3, paused: true } },
    });
    expect(await verifies()).to.equal(false);
    expect(await lab.previewed({ workers: { w1: h2, w2: h3 } })).to.include(
      "restarts each API server, to verify kubelets",
    );
    await lab.up();
    expect(await verifies()).to.equal(true);
    expect(await kubeProxyLog(lab, "h3")).to.include("Caches are synced");
  });

  it("is left clean", async () => {
    await lab.stack.destroy();
    expect(await leftovers(h1)).to.equal("");
  });
});
