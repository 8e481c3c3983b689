import fc from "fast-check";
import { execFileSync } from "node:child_process";
import { expect } from "chai";
import { parse as parseToml } from "smol-toml";
import { parse as parseYaml } from "yaml";
import { containerdConfig, loginHosts } from "../../provider/config/render/containerd";
import { effectiveExecStart } from "../../provider/config/render/units";
import { toYaml } from "../../provider/config/render/yaml";
import { seal } from "../../provider/pulumi/secrets";
import { Secrets } from "../../provider/redaction";
import { sh } from "../../provider/scripts/script";
import { usefulEnd } from "../../provider/ssh/log";
import { awkwardText, holds } from "../support/seed";

describe("users' text", () => {
  it("stays text in a shell, also inside a nested script", () => {
    holds(
      fc.property(fc.array(awkwardText, { minLength: 1 }), (words) => {
        const script = sh`sh -c ${sh`printf '%s\0' ${words}`.text}`;
        expect(execFileSync("sh", { input: script.text, encoding: "utf8" }).split("\0").slice(0, -1)).to.deep.equal(
          words,
        );
      }),
    );
  });

  it("stays text in YAML 1.1, as a key and as a value", () => {
    holds(
      fc.property(
        awkwardText,
        awkwardText,
        (key, value) =>
          void expect(parseYaml(toYaml({ [key]: [value] }), { version: "1.1" })).to.deep.equal({ [key]: [value] }),
      ),
    );
  });
});

describe("containerd's configuration", () => {
  const wishes = {
    version: "1.7.24",
    pauseImage: "pause:1",
    hasRegistries: false,
    userConfig: "",
    previousUserConfig: "",
  };
  const [CRI, RUNTIME] = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];
  const plugins = (toml: string | undefined) => parseToml(toml!).plugins as Record<string, object>;

  it("keeps other settings, turns Docker's disabled CRI on, and is then left alone", () => {
    const merged = containerdConfig('root = "/data"\ndisabled_plugins = ["cri"]', wishes)!;
    expect(parseToml(merged)).to.deep.include({ root: "/data", disabled_plugins: [], version: 2 });
    expect(plugins(merged)[CRI]).to.nested.include({
      sandbox_image: "pause:1",
      "containerd.runtimes.runc.options.SystemdCgroup": true,
    });
    expect(containerdConfig(merged, wishes)).to.equal(undefined);
  });

  it("names the plugin folder as each version wants it", () => {
    const cni = (version: string) => plugins(containerdConfig("", { ...wishes, version }))[RUNTIME];
    expect(cni("2.0.5")).to.nested.include({ "cni.bin_dir": "/opt/cni/bin" });
    expect(cni("2.1.0")).to.nested.include({ "cni.bin_dirs[0]": "/opt/cni/bin" });
  });

  it("takes the newest format for a new file", () => {
    const of = (current: string, version: string) =>
      containerdConfig(current, { ...wishes, version, hasRegistries: true })!;
    expect(
      [of("", "2.2.0"), of("", "2.3.5"), of("version = 3", "2.3.5")].map((toml) => parseToml(toml).version),
    ).to.deep.equal([3, 4, 3]);
  });

  it("keeps a machine's own folder of mirrors behind ours, where containerd reads a list", () => {
    const own = `[plugins."${CRI}".registry]\nconfig_path = "/etc/mirrors"`;
    const toml = containerdConfig(own, { ...wishes, version: "1.7.0", hasRegistries: true })!;
    expect(toml).to.include('config_path = "/etc/containerd/certs.d:/etc/mirrors"');
    expect(containerdConfig(toml, { ...wishes, version: "1.7.0", hasRegistries: true })).to.equal(undefined);
  });

  it("loses a setting that the user has taken out", () => {
    const userConfig = '[debug]\nlevel = "info"';
    const before = containerdConfig("", { ...wishes, userConfig })!;
    expect(parseToml(containerdConfig(before, { ...wishes, previousUserConfig: userConfig })!)).not.to.have.property(
      "debug",
    );
  });

  it("has each login under the host that is asked for it, until it is taken out", () => {
    const login = { username: "a", password: "b" };
    const registries = { "docker.io": login, "quay.io": { ...login, mirrors: ["https://cache.example:8443/v2/quay"] } };
    expect(loginHosts(registries)).to.deep.equal({
      "registry-1.docker.io": "docker.io",
      "cache.example:8443": "quay.io",
    });
    const before = containerdConfig("", { ...wishes, logins: { own: login } })!;
    expect(plugins(before)[CRI]).to.nested.include({ "registry.configs.own.auth.password": "b" });
    expect(containerdConfig(before, { ...wishes, previousLogins: ["own"] })).to.equal(containerdConfig("", wishes));
  });

  it("refuses settings for another major version", () => {
    expect(() => containerdConfig("", { ...wishes, userConfig: `[plugins."${RUNTIME}"]\na = 1` })).to.throw(
      /1\.x cannot read/,
    );
  });
});

describe("a unit's command", () => {
  it("is the last one set, by anyone but us", () => {
    const printed =
      "# /lib/k.service\nExecStart=/k\n# /etc/k.d/10.conf\nExecStart=\nExecStart=/k \\\n --a\n# /etc/k.d/20.conf\nExecStart=/ours\n";
    expect(effectiveExecStart(printed, "/etc/k.d/20.conf")).to.match(/^\/k +--a$/);
  });
});

describe("secrets", () => {
  it("are kept out of messages", () => {
    const secrets = new Secrets();
    secrets.hide("--oidc-secret=hunter2hunter2");
    const message =
      'token abcdef.0123456789abcdef at https://me:pw@mirror/x, invalid argument "hunter2hunter2"\n-----BEGIN RSA PRIVATE KEY-----\nMII';
    expect(secrets.redact(message)).to.equal(
      'token [secret] at https://[secret]@mirror/x, invalid argument "[secret]"\n[secret]',
    );
  });

  it("are marked where the SDK saw them, and wherever a credential is", () => {
    const sealed = seal({
      secretPaths: [["flags", "1"]],
      flags: ["a", "b"],
      nodes: [{ ssh: { user: "ops", privateKey: "k" } }],
      ssh: { privateKey: { env: "KEY" } },
    });
    expect(sealed).to.deep.nested.include({
      "flags.value": ["a", "b"],
      "nodes[0].ssh.privateKey.value": "k",
      "nodes[0].ssh.user": "ops",
      "ssh.privateKey": { env: "KEY" },
    });
  });
});

describe("the end of a log", () => {
  it("has the cause, without stack traces or terminal codes", () => {
    expect(
      usefulEnd(
        new Secrets(),
        "\x1b[31merror: no route\x1b[0m\r\n\nTo see the stack trace of this error execute with --v=5\n",
      ),
    ).to.equal("error: no route");
  });
});
