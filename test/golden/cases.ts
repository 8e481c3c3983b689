// Programs that between them have everything rendered that a host can get.
import type { Program } from "../fake/engine";
import { put } from "../fake/files";
import { releasedFile } from "../fake/released";
import { everyMatch, pattern } from "../fake/words";
import { hostOf, newWorld, type World } from "../fake/world";

export interface Runner {
  world: World;
  /** Every script that a host has been sent. */
  scripts: string[];
  up(program: Program): Promise<unknown>;
  /** Goes on with the same hosts and an empty state. */
  loseState(): void;
}

const RECORD = "/var/lib/pulumi-kubeadm/record.json";
const NODES = { controlPlanes: { a: { host: "h1" }, b: { host: "h2" } }, workers: { w: { host: "h3" } } };

const EVERYTHING: Program = {
  ...NODES,
  cluster: {
    install: {
      registries: {
        "docker.io": { mirrors: ["https://mirror.example.com"], username: "me", password: "not a real one" },
      },
      containerdConfig: '[debug]\nlevel = "warn"\n',
      proxy: { https: "http://proxy.example.com:3128", noProxy: ["example.com"] },
      trustedCAs: [releasedFile("h1", "/etc/kubernetes/pki/front-proxy-ca.crt")],
    },
    apiServer: {
      extraArgs: ["--v=2"],
      probes: { liveness: { periodSeconds: 5 } },
      resources: { limits: { cpu: "1" } },
    },
    backup: { directory: "/var/backups/it's", keep: 3, schedule: "hourly", upload: "cp -t /mnt", encryptTo: false },
    controlPlane: { files: { "/etc/note": { content: "kept\n", mountInto: ["apiServer"] } } },
    nodeDefaults: {
      hostAliases: { "api.example.com": "192.0.2.1" },
      labels: { tier: "any" },
      kubelet: { cpuManagerPolicy: "static" },
      kubeletExtraArgs: ['--v="100%"'],
      drain: { timeout: "1m" },
      maintenance: { id: "first" },
    },
  },
  network: { plugin: "bridge" },
};

const VIRTUAL_IP: Program = {
  ...NODES,
  cluster: { endpoint: { virtualIp: "10.213.0.100" }, networking: { podSubnet: "10.244.0.0/16,fd00:10:244::/56" } },
  network: { plugin: "bridge", mode: "direct" },
};

/** `shown` picks the files that a case pins, from their paths with the host's name in front. */
export const CASES: Record<string, { shown: RegExp; run(runner: Runner): Promise<unknown> }> = {
  everything: {
    shown: /^h1|^h2.*(etcd\+json|pods\.json|kubeadm\.yaml)|^h3.*(clean\.sh|record\.json|kubeadm\.yaml)|^cluster/,
    run: (runner) => runner.up(EVERYTHING),
  },
  "virtual-ip": {
    shown: /^h1.*(keepalived|check-api|host\.sh|network\.sh|routes|conflist|config\.toml)/,
    run: (runner) => runner.up(VIRTUAL_IP),
  },
  adopted: {
    shown: /^h1.*(record|kept|pods|inherited)\.json/,
    async run(runner) {
      await runner.up(EVERYTHING);
      runner.loseState();
      await runner.up({ ...NODES, stack: "second", cluster: { adopt: true } });
    },
  },
  restored: {
    shown: /^h1.*(fence|restore\/\w+\.)/,
    async run(runner) {
      await runner.up(NODES);
      hostOf(runner.world, "h2").isUp = false;
      const restore = { id: "first", from: { hostPath: "/backup.tar.gz" } };
      await runner.up({ ...NODES, controlPlanes: { a: { host: "h1" } }, cluster: { restore } });
    },
  },
};

/** Hosts with fixed tokens, since the hash that decides whether a static pod restarts follows from those. */
export function claimedWorld(): World {
  const world = newWorld(3);
  for (const { files, name, ip } of world.hosts) {
    const owner = { stack: "test", cluster: "main", role: name === "h3" ? "worker" : "controlPlane" };
    const record = { format: 1, token: `token-${name}`, nodeName: name, nodeIp: ip, keptCniFiles: [], claims: [] };
    put(files, RECORD, JSON.stringify({ ...record, ...owner }));
  }
  return world;
}

/** The fake's own stand-ins for kubeadm's files and for downloads. */
const NOT_RENDERED =
  /^(images|\/(etc\/kubernetes|opt|run)\/|\/var\/lib\/kubelet\/config|.*\/(kubelet-config\.yaml|undo\/))/;

const withoutRandomValues = (text: string) =>
  text
    .replace(/[\da-f]{8}-[\da-f-]{27}/g, "<uuid>")
    .replace(/(?<=(REVISION","value"|"revision"):")\w+/g, "<revision>")
    .replace(/(?<="signature": ")[^"]+/g, "<signature>")
    .replace(/(?<=pulumi-kubeadm\/updated": ")[^"]+/g, "<time>")
    .replace(/(?<=(token|tlsBootstrapToken|certificateKey): )\S+/g, "<secret>");

/** By path. The modes are listed in one file for each host. */
export function renderedFiles({ world, scripts }: Runner, shown: RegExp): Map<string, string> {
  const files = new Map<string, string>();
  const documents = scripts
    .flatMap((script) => everyMatch(script, pattern`printf '%s\\n' § >'[^']*'/private/script`).flat())
    .flatMap((job) => everyMatch(job, pattern`printf %s § >"\$PRIVATE/kubeadm.yaml"`).flat());
  for (const [index, { name, files: own }] of world.hosts.entries()) {
    const rendered = [...own].filter(([path]) => !NOT_RENDERED.test(path) && shown.test(name + path)).sort();
    for (const [path, { content }] of rendered) files.set(name + path, content);
    if (rendered.length > 0)
      files.set(`${name}/modes.txt`, rendered.map(([path, { mode }]) => `${mode} ${path}\n`).join(""));
    if (shown.test(`${name}/kubeadm.yaml`)) files.set(`${name}/kubeadm.yaml`, documents[index]!);
  }
  if (shown.test("cluster")) {
    const markers = scripts.join().match(/\/var\/lib\/pulumi-kubeadm\/pending\/[\w-]+/g);
    const ours = [...world.objects].filter(([path, { kind }]) => path.includes("pulumi-kubeadm") || kind === "Node");
    const objects = ours.map(([path, { data, metadata }]) => [path, data ?? metadata.annotations]);
    files.set("cluster/markers.txt", `${[...new Set(markers)].sort().join("\n")}\n`);
    files.set("cluster/objects.json", `${JSON.stringify(Object.fromEntries(objects), null, 2)}\n`);
  }
  return new Map([...files].map(([path, content]) => [path, withoutRandomValues(content)]));
}
