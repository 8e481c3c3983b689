// `npm run demo`: builds the root Pulumi.yaml stack on lab hosts, and shows that it works.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { Kube, on } from "../support/kube";
import { pulumiEnvironment } from "../support/stack";
import { kubernetesPrograms } from "./build/mirror";
import { exec } from "./exec";
import { h2, h3 } from "./host";
import { bootHosts, labSettings, privateKey, startLab, stopLab } from "./lab";
import { LabUnavailable } from "./requirements";
import { KUBERNETES } from "./releases";
import { CHECKOUT, KEY_FILE, RUN_DIR } from "./settings";

const DIR = join(RUN_DIR, "demo");
const CONFIG_FILE = join(DIR, "Pulumi.demo.yaml");
const say = (text: string) => console.log(`\n== ${text}`);

async function demonstrate(isKept: boolean): Promise<void> {
  say("Booting three bare hosts");
  const hosts = await bootHosts(3);
  mkdirSync(DIR);
  const env = { ...(await pulumiEnvironment(DIR)), SSH_AUTH_SOCK: "" };
  const pulumi = (args: string[], options = {}) => exec(["pulumi", ...args], { cwd: CHECKOUT, env, ...options });
  const withConfig = (args: string[], options = {}) => pulumi([...args, "--config-file", CONFIG_FILE], options);
  // `stack init` always writes beside Pulumi.yaml.
  await pulumi(["stack", "init", "demo"]);
  await exec(["mv", join(CHECKOUT, "Pulumi.demo.yaml"), CONFIG_FILE]);
  await withConfig(["config", "set", "hosts", JSON.stringify(hosts.map(({ address }) => address))]);
  await withConfig([
    "config",
    "set",
    "--plaintext",
    "cluster",
    JSON.stringify({ version: KUBERNETES, ...labSettings() }),
  ]);
  await withConfig(["config", "set", "--secret", "sshKey"], { input: privateKey() });

  say("pulumi up");
  await withConfig(["up", "--yes", "--skip-preview"], { stdio: "inherit" });
  const kube = new Kube(join(DIR, "kubeconfig"));
  writeFileSync(kube.kubeconfigFile, await pulumi(["stack", "output", "kubeconfig", "--show-secrets"]), {
    mode: 0o600,
  });
  say("kubectl get nodes");
  console.log(await kube.do("get nodes -o wide"));
  say(`A pod on ${h3.name} calls the Service "web", whose pod is on ${h2.name}`);
  await kube.serve("web", on(h2));
  console.log(await kube.fetch("web", h3));

  if (!isKept) {
    say("pulumi destroy");
    return void (await withConfig(["destroy", "--yes", "--skip-preview"], { stdio: "inherit" }));
  }
  const exported = Object.entries(env).filter(([name]) => name === "PATH" || name.startsWith("PULUMI_"));
  const path = `export PATH="$PATH":'${await kubernetesPrograms(KUBERNETES)}' KUBECONFIG='${kube.kubeconfigFile}'\n`;
  writeFileSync(join(DIR, "env"), exported.map(([name, value]) => `export ${name}='${value}'\n`).join("") + path);
  say("The cluster is still up");
  console.log(`. ${join(DIR, "env")}
kubectl get pods -A
pulumi up --config-file ${CONFIG_FILE}   # after editing examples/demo/index.ts
ssh -i ${KEY_FILE} ops@${h2.address}
npm run demo -- --down`);
}

async function main(): Promise<void> {
  const { keep = false, down } = parseArgs({
    options: { keep: { type: "boolean" }, down: { type: "boolean" } },
  }).values;
  if (down) return stopLab();
  say("Starting the lab. The first start builds it, which takes a few minutes");
  await startLab();
  try {
    await demonstrate(keep);
  } finally {
    if (!keep) await stopLab();
  }
}

main().catch((error: NodeJS.ErrnoException) => {
  console.error(error instanceof LabUnavailable || error.code?.startsWith("ERR_PARSE_ARGS") ? error.message : error);
  process.exitCode = 1;
});
