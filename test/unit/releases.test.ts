// What differs between releases of kubeadm, containerd and ufw.
import { expect } from "chai";
import fc from "fast-check";
import { containerdConfig } from "../../provider/config/render/containerd";
import { fullConfiguration } from "../../provider/config/render/control-plane-spec";
import { withEtcdTag, withoutDefaultHttpEndpoints } from "../../provider/config/render/kubeadm-releases";
import { valueAt } from "../../provider/config/values/objects";
import { readToml } from "../../provider/config/values/toml";
import { flagOfOneMachine } from "../../provider/plan/adoption";
import { firewallAdvice, firewallsIn, rulesFor, VRRP } from "../../provider/plan/firewall";
import { endOfLifeWarnings } from "../../provider/plan/runtime-support";
import { samples } from "../support/seed";

describe("an adopted cluster's configuration", () => {
  const rendered = (version: string, inherited: Record<string, unknown>, own = {}) =>
    fullConfiguration(
      { configuration: { kubernetesVersion: `v${version}`, ...own }, podSettings: {} },
      { configuration: inherited },
    );

  const cases: [string, object, object][] = [
    ["1.32.3", { EtcdLearnerMode: true }, { featureGates: { EtcdLearnerMode: true } }],
    ["1.33.4", { EtcdLearnerMode: true }, {}],
    ["1.35.4", { EtcdLearnerMode: true, RootlessControlPlane: true }, { featureGates: { RootlessControlPlane: true } }],
    ["1.37.2", { PublicKeysECDSA: true }, { encryptionAlgorithm: "ECDSA-P256" }],
    ["1.37.2", { PublicKeysECDSA: false }, {}],
  ];
  for (const [version, featureGates, kept] of cases)
    it(`keeps ${JSON.stringify(kept)} of ${JSON.stringify(featureGates)} in ${version}`, () =>
      void expect(rendered(version, { featureGates })).to.deep.equal({ kubernetesVersion: `v${version}`, ...kept }));

  const withEtcd = (external: object) => ({ etcd: { external } });
  const [endpoints, others] = [["https://192.0.2.1:2379"], ["http://192.0.2.1:2381"]];

  it("takes httpEndpoints for a setting only where they differ from the endpoints", () => {
    const [defaulted, own] = [endpoints, others].map((httpEndpoints) => withEtcd({ endpoints, httpEndpoints }));
    expect(withoutDefaultHttpEndpoints(defaulted!)).to.deep.equal(withEtcd({ endpoints }));
    expect(withoutDefaultHttpEndpoints(own!)).to.deep.equal(own);
    expect(rendered("1.35.4", withEtcd({ httpEndpoints: endpoints }), withEtcd({ endpoints }))).to.deep.include(
      withEtcd({ endpoints }),
    );
  });
});

describe("the configuration that an upgrade stores", () => {
  const local = (fields: object) => ({ etcd: { local: { dataDir: "/data", ...fields } } });

  it("has the program's etcd tag, or none", () => {
    expect(withEtcdTag(local({ imageTag: "3.5.36-0" }), undefined)).to.deep.equal(local({}));
    expect(withEtcdTag(local({}), "3.6.17-0")).to.deep.equal(local({ imageTag: "3.6.17-0" }));
    expect(withEtcdTag({ etcd: { external: {} } }, "3.6.17-0")).to.deep.equal({ etcd: { external: {} } });
  });
});

describe("containerd's configuration", () => {
  const settings = { version: "2.3.7", pauseImage: "pause:1", hasRegistries: false, previousUserConfig: "" };
  const SECTION = '[metrics]\naddress = "127.0.0.1:1338"\n[debug]\nlevel = "warn"\n';
  const PLUGIN = '[plugins."io.containerd.server.v1.metrics"]\naddress = "127.0.0.1:1338"\n[debug]\nlevel = "warn"\n';
  const placesIn = (toml: string) =>
    [
      ["metrics", "address"],
      ["plugins", "io.containerd.server.v1.metrics", "address"],
      ["debug", "level"],
    ].map((path) => valueAt(readToml(toml), path) !== undefined);

  for (const [name, userConfig] of Object.entries({ "a section": SECTION, "a plugin": PLUGIN }))
    it(`has a server's setting where its format is read, when given as ${name}`, () => {
      const written = (version: string, current = "") =>
        placesIn(containerdConfig(current, { ...settings, version, userConfig })!);
      expect(written("2.3.7")).to.deep.equal([false, true, true]);
      expect(written("2.3.7", "version = 3")).to.deep.equal(placesIn(userConfig));
      expect(written("2.1.4")).to.deep.equal([true, false, true]);
    });

  it("moves a section that an earlier release wrote where format 4 ignores it", () => {
    const again = { ...settings, userConfig: SECTION, previousUserConfig: SECTION };
    expect(placesIn(containerdConfig(`version = 4\n${SECTION}`, again)!)).to.deep.equal([false, true, true]);
  });

  it("settles after one write, and loses a setting that the program drops", () => {
    const configs = fc.constantFrom("", SECTION, PLUGIN, "[grpc]\nmax_recv_message_size = 1\ntcp_address = ':1'\n");
    for (const [version, first, second] of samples(
      fc.tuple(fc.constantFrom("1.7.24", "2.1.4", "2.3.7"), configs, configs),
      60,
    )) {
      const write = (current: string, previousUserConfig: string, userConfig: string) =>
        containerdConfig(current, { ...settings, version, previousUserConfig, userConfig });
      const before = write("", "", first)!;
      const after = write(before, first, second) ?? before;
      expect(write(after, second, second)).to.equal(undefined);
      expect(readToml(after)).to.deep.equal(readToml(write("", "", second)!));
    }
  });

  it("refuses to move the socket under its new name too", () => {
    const userConfig = '[plugins."io.containerd.server.v1.grpc"]\naddress = "/run/other.sock"';
    expect(() => containerdConfig("", { ...settings, userConfig })).to.throw("the kubelet calls it at");
  });

  const mirrors: [string, string, string, boolean][] = [
    ["2.3.7", "", "/etc/containerd/certs.d", false],
    ["2.3.7", "/etc/own", "/etc/containerd/certs.d:/etc/own", true],
    ["2.3.7", "/etc/own:/etc/containerd/certs.d", "/etc/own:/etc/containerd/certs.d", true],
    ["2.0.6", "/etc/own", "/etc/containerd/certs.d:/etc/own", false],
  ];
  for (const [version, own, path, isLocal] of mirrors)
    it(`of ${version} with the mirrors of "${own}" reads ${path}`, () => {
      const images = "io.containerd.cri.v1.images";
      const current = `[plugins."${images}".registry]\nconfig_path = "${own}"`;
      const written = containerdConfig(current, { ...settings, version, hasRegistries: true, userConfig: "" })!;
      const section = valueAt(readToml(written), ["plugins", images]);
      expect([
        valueAt(section, ["registry", "config_path"]),
        !!valueAt(section, ["use_local_image_pull"]),
      ]).to.deep.equal([path, isLocal]);
    });
});

describe("the mirrors of install.registries", () => {
  const settings = { version: "2.3.7", hasRegistries: true, userConfig: "", previousUserConfig: "" };
  const own = (plugin: string) => `[plugins."${plugin}".registry]\nconfig_path = "/etc/own"`;

  it("are read beside a config_path of the program's", () => {
    const userConfig = own("io.containerd.cri.v1.images");
    const written = containerdConfig("", { ...settings, userConfig })!;
    expect(written).to.include("/etc/containerd/certs.d:/etc/own");
    expect(containerdConfig(written, { ...settings, userConfig, previousUserConfig: userConfig })).to.equal(undefined);
  });

  it("turn the transfer service off in format 2, with a key that containerd migrates", () => {
    const written = containerdConfig(own("io.containerd.grpc.v1.cri"), settings)!;
    expect(written).to.include("max_concurrent_downloads = 4").and.not.include("use_local_image_pull");
    expect(containerdConfig(written, settings)).to.equal(undefined);
  });
});

describe("an adopted flag that fits only one machine", () => {
  const cases: [string, string, boolean][] = [
    ["listen-metrics-urls", "http://127.0.0.1:2381,http://192.0.2.1:2381", true],
    ["listen-metrics-urls", "http://[2001:db8::1]:2381", true],
    ["listen-metrics-urls", "http://0.0.0.0:2381", false],
    ["bind-address", "192.0.2.1", true],
    ["bind-address", "192.0.2.11", false],
    ["oidc-issuer-url", "https://192.0.2.1:5556", false],
  ];
  for (const [name, value, isOfOne] of cases)
    it(`${isOfOne ? "is" : "is not"} --${name}=${value}`, () => {
      const configuration = { etcd: { local: { extraArgs: [{ name, value }] } } };
      expect(flagOfOneMachine(configuration, ["192.0.2.1", "2001:db8::1"])).to.deep.equal(
        isOfOne ? ["etcd", name] : undefined,
      );
    });
});

describe("the advice on VRRP", () => {
  const cases = { "0.36": "'/^:ufw-before-input /a", "0.36.1": "before.rules", "0.36.2": "proto vrrp" };
  for (const [version, words] of Object.entries(cases))
    it(`for ufw ${version} has ${words}`, () => {
      const [ufw] = firewallsIn(`ufw ${version}`);
      expect(firewallAdvice("cp", ufw!, rulesFor(ufw!, [VRRP])).join()).to.include(words);
    });
});

describe("a release's end of life", () => {
  const cases: [string, string, RegExp][] = [
    ["1.34.3", "2026-10-01", /^$/],
    ["1.34.3", "2026-12-31", /1\.34 has had no security fixes since 2026-10-27\. Move to 1\.35 or later/],
    ["1.31.4", "2027-03-01", /Move to 1\.36 or later/],
    ["1.37.2", "2026-12-31", /^$/],
    ["1.37.2", "2028-01-01", /Update pulumi-kubeadm/],
  ];
  for (const [version, day, warning] of cases)
    it(`of ${version} on ${day} gives ${warning}`, () =>
      void expect(endOfLifeWarnings(version, Date.parse(day)).join()).to.match(warning));
});
