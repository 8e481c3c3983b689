// Prints the TypeScript program of a discovered cluster.
import { isBag, mapValues, valueAt } from "../../provider/config/values/objects";
import type { Ssh } from "../../provider/config/schema/ssh";
import { NODE_CLASS } from "../../provider/config/settings";
import { clusterArguments, type Discovery, nodeArguments } from "../../provider/plan/discovery";
import { omissions } from "./omissions";

const WIDTH = 100;

class Code {
  constructor(readonly text: string) {}
}
const secret = (name: string): Code => new Code(`config.requireSecret(${JSON.stringify(name)})`);

function literal(value: unknown, indent = ""): string {
  if (value instanceof Code) return value.text;
  if (!isBag(value) && !Array.isArray(value)) return JSON.stringify(value);
  const inner = `${indent}  `;
  const property = ([key, item]: [string, unknown]): string =>
    item instanceof Code && item.text === key
      ? key
      : `${/^[a-z]\w*$/i.test(key) ? key : JSON.stringify(key)}: ${literal(item, inner)}`;
  const items = Array.isArray(value)
    ? value.map((item) => literal(item, inner))
    : Object.entries(value)
        .filter(([, item]) => item !== undefined)
        .map(property);
  const line = Array.isArray(value) ? `[${items.join(", ")}]` : `{ ${items.join(", ")} }`;
  if (line.length + indent.length <= WIDTH && !line.includes("\n")) return line;
  return `${line[0]}\n${items.map((item) => `${inner}${item},\n`).join("")}${indent}${line.at(-1)}`;
}

/**
 * Replaces the private key with a config secret, so that it is never printed. `{ env }` references stay as they are.
 */
const withoutKey = (ssh: Ssh): object =>
  mapValues({ ...ssh }, (value, key) => (key === "privateKey" && value ? secret("sshKey") : value));

export function printProgram(name: string, discovery: Discovery, host: string, ssh: Ssh): string {
  const found = clusterArguments(discovery);
  const external = valueAt(found, ["etcd", "external"]);
  const credentials = {
    caCert: secret("etcdCaCert"),
    clientCert: secret("etcdClientCert"),
    clientKey: secret("etcdClientKey"),
  };
  const args = literal({
    ...found,
    ...(isBag(external) && { etcd: { external: { ...external, ...credentials } } }),
    ssh: withoutKey(ssh),
  });
  const nodes = nodeArguments(discovery, host).map((node) => {
    const own = literal({ cluster: new Code("cluster"), ...node.args });
    const line = `new ${NODE_CLASS[node.role]}(${JSON.stringify(node.name)}, ${own});`;
    return node.isDown ? `This one is down. List it once it answers SSH.\n${line}`.replace(/^/gm, "// ") : line;
  });
  const secrets = [...args.matchAll(/config\.requireSecret\("(\w+)"\)/g)].map(
    ([, key]) => `// pulumi config set --secret ${key} < FILE`,
  );
  const classes = [
    "Cluster",
    ...Object.values(NODE_CLASS).filter((kind) => nodes.some((line) => line.startsWith(`new ${kind}`))),
  ];
  return [
    ...(secrets.length > 0 ? ['import { Config } from "@pulumi/pulumi";'] : []),
    `import { ${classes.join(", ")} } from "pulumi-kubeadm";`,
    "",
    ...(secrets.length > 0 ? [...secrets, "const config = new Config();", ""] : []),
    ...omissions(discovery),
    ...(discovery.hasHostEtcd
      ? [
          '// Do not run Kubespray on these machines again. Once this program has run, see "From Kubespray" in docs/adoption.md.',
        ]
      : []),
    ...(valueAt(found, ["networking", "podSubnet"])
      ? []
      : ["// kubeadm was given no pod subnet. Set networking.podSubnet to the pod network's own."]),
    `const cluster = new Cluster(${JSON.stringify(name)}, ${args});`,
    ...nodes,
    ...(discovery.network
      ? [
          `// Its pod network came from a CniConfig with the plugin ${JSON.stringify(discovery.network)}. Declare that again here.`,
        ]
      : []),
    "",
    "export const kubeconfig = cluster.kubeconfig;",
    "",
  ].join("\n");
}
