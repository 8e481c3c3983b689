// What we write, read by the programs that it is written for.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import fc from "fast-check";
import { parse as parseToml } from "smol-toml";
import { bareConfiguration } from "../../../provider/config/render/kubeadm";
import { REMOVED_KUBEADM_GATES, withoutRemovedGates } from "../../../provider/config/render/kubeadm-releases";
import { valueAt } from "../../../provider/config/values/objects";
import { containerdConfig } from "../../../provider/config/render/containerd";
import { haproxyConfig } from "../../../provider/config/render/endpoint";
import { environmentFile } from "../../../provider/config/render/proxy";
import { execWord, unitFile } from "../../../provider/config/render/units";
import { toYaml } from "../../../provider/config/render/yaml";
import { listArtifacts } from "../../../sdk/artifacts";
import { publishKubernetes } from "../../lab/build/mirror";
import { h1 } from "../../lab/host";
import { runBesideServices, SERVICES_DIR } from "../../lab/services";
import { CURRENT_KUBERNETES, IS_CURRENT, KUBERNETES, PREBUILT_KUBERNETES } from "../../lab/releases";
import { scenario } from "../../support/scenario";
import { awkwardText, samples } from "../../support/seed";

const texts = samples(awkwardText, 300);
const numbered = Object.fromEntries(texts.map((text, index) => [`k${index}`, text]));
const program = (name: string, version = KUBERNETES) => `/mirror/release/v${version}/bin/linux/amd64/${name}`;

function readBy(command: string, content: string) {
  writeFileSync(join(SERVICES_DIR, "sample"), content);
  return runBesideServices(command.replace("FILE", "/srv/sample"));
}

scenario("the programs that read our files", { hosts: 1 }, () => {
  async function printedBy(service: Record<string, string>) {
    const Service = { Type: "oneshot", StandardOutput: "truncate:/root/printed", ...service };
    await h1.write("/etc/systemd/system/sample.service", unitFile({ Service }));
    await h1.run("systemctl daemon-reload; systemctl start sample");
    return Buffer.from(await h1.run("base64 /root/printed"), "base64")
      .toString()
      .split("\0")
      .slice(0, -1);
  }

  it("systemd takes each word of a command as it is", async () => {
    const ExecStart = ["/usr/bin/printf", ...["%s\\0", ...texts].map(execWord)].join(" ");
    expect(await printedBy({ ExecStart })).to.deep.equal(texts);
  });

  it("systemd and a shell take each variable as it is", async () => {
    await h1.write("/root/variables", environmentFile(numbered));
    const ways = [
      { EnvironmentFile: "/root/variables", ExecStart: "/usr/bin/env -0" },
      { ExecStart: "/bin/sh -ac '. /root/variables; env -0'" },
    ];
    for (const way of ways as Record<string, string>[])
      expect(await printedBy(way)).to.include.members(Object.entries(numbered).map((pair) => pair.join("=")));
  });

  it("Kubernetes takes each YAML value as it is", async () => {
    const object = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "a" }, data: numbered };
    const printed = await readBy(`${program("kubectl")} label --local -f FILE a=b -o json`, toYaml(object));
    expect(JSON.parse(printed)).to.deep.include({ data: numbered });
  });

  it("containerd takes each password as it is", async () => {
    const logins = Object.fromEntries(texts.map((password, index) => [`r${index}.test`, { username: "a", password }]));
    const wishes = { version: "1.7.0", hasRegistries: true, userConfig: "", previousUserConfig: "", logins };
    const dumped = parseToml(await readBy("containerd -c FILE config dump", containerdConfig("", wishes)!));
    const path = (host: string) => [
      "plugins",
      "io.containerd.grpc.v1.cri",
      "registry",
      "configs",
      host,
      "auth",
      "password",
    ];
    expect(Object.keys(logins).map((host) => valueAt(dumped, path(host)))).to.deep.equal(texts);
  });

  it("HAProxy takes any set of addresses", async () => {
    for (const addresses of samples(fc.array(fc.oneof(fc.ipV4(), fc.ipV6()), { minLength: 1 }), 20))
      expect(await readBy("haproxy -c -V -f FILE", haproxyConfig(addresses.map((nodeIp) => ({ nodeIp }))))).to.include(
        "is valid",
      );
  });

  for (const version of [...PREBUILT_KUBERNETES, ...(IS_CURRENT ? CURRENT_KUBERNETES : [])]) {
    it(`kubeadm ${version} wants the images that are listed for a mirror`, async () => {
      await publishKubernetes(version);
      const { files, images } = listArtifacts({ version });
      const wanted = await runBesideServices(
        `${program("kubeadm", version)} config images list --kubernetes-version ${version}`,
      );
      expect(images).to.have.members(wanted.trim().split("\n"));
      const paths = files.slice(0, 3).flatMap(({ url, checksumUrl }) => [url, checksumUrl]);
      await runBesideServices(`ls ${paths.join(" ").replaceAll("https://dl.k8s.io", "/mirror")}`);
    });

    it(`kubeadm ${version} takes exactly those of its gates that we keep for it`, async () => {
      const takes = (configuration: object) =>
        readBy(`${program("kubeadm", version)} config validate --config FILE`, toYaml(configuration)).then(
          () => true,
          () => false,
        );
      for (const gate of Object.keys(REMOVED_KUBEADM_GATES)) {
        const stored = { ...bareConfiguration(version), featureGates: { [gate]: true } };
        const kept = withoutRemovedGates(stored, version);
        const isYetToCome = gate === "NodeLocalCRISocket" && version.startsWith("1.31");
        if (!isYetToCome) expect([await takes(stored), await takes(kept)], gate).to.deep.equal([kept === stored, true]);
      }
    });
  }
});
