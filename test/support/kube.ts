// The cluster as its user sees it: kubectl on the outer machine, with the exported kubeconfig.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isReady, type KubeNode, type Pod } from "../../provider/plan/objects";
import { kubernetesPrograms } from "../lab/build/mirror";
import { exec } from "../lab/exec";
import type { LabHost } from "../lab/host";
import { KUBERNETES } from "../lab/releases";
import { BUSYBOX_IMAGE } from "../lab/settings";
import { eventually } from "../lab/wait";
import type { Stack } from "./stack";

export class Kube {
  constructor(readonly kubeconfigFile: string) {}

  static async of(stack: Stack): Promise<Kube> {
    const file = join(stack.dir, "kubeconfig");
    writeFileSync(file, (await stack.outputs()).kubeconfig!, { mode: 0o600 });
    return new Kube(file);
  }

  /** The same credential, used against one control plane. */
  through(host: LabHost, port = 6443): Kube {
    const file = `${this.kubeconfigFile}.${host.name}`;
    writeFileSync(
      file,
      readFileSync(this.kubeconfigFile, "utf8").replace(/server: .*/, `server: https://${host.address}:${port}`),
      { mode: 0o600 },
    );
    return new Kube(file);
  }

  async run(args: string[], input?: string): Promise<string> {
    const kubectl = join(await kubernetesPrograms(KUBERNETES), "kubectl");
    const common = [
      "--kubeconfig",
      this.kubeconfigFile,
      "--cache-dir",
      `${this.kubeconfigFile}.cache`,
      "--request-timeout=20s",
    ];
    return (await exec([kubectl, ...common, ...args], { input, env: { PATH: process.env.PATH } })).trim();
  }

  /** Words with no spaces in them. */
  do(command: string): Promise<string> {
    return this.run(command.split(" "));
  }

  async get<T>(what: string): Promise<T> {
    return JSON.parse(await this.do(`get ${what} -o json`)) as T;
  }

  async apply(...objects: object[]): Promise<void> {
    await this.run(["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items: objects }));
  }

  node(name: string): Promise<KubeNode> {
    return this.get(`node ${name}`);
  }

  async nodes(): Promise<KubeNode[]> {
    return (await this.get<{ items: KubeNode[] }>("nodes")).items;
  }

  async pods(selection: string): Promise<Pod[]> {
    return (await this.get<{ items: Pod[] }>(`pods ${selection}`)).items;
  }

  /** Such as { h1: true }: every Node, and whether it is Ready. */
  async readiness(): Promise<Record<string, boolean>> {
    return Object.fromEntries((await this.nodes()).map((node) => [node.metadata.name, isReady(node)]));
  }

  async awaitPods(app: string, count: number): Promise<Pod[]> {
    return eventually(`${count} ready pods of ${app}`, async () => {
      const ready = (await this.pods(`-l app=${app}`)).filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp);
      return ready.length === count && ready;
    });
  }

  /** A web server behind a Service of the same name, which answers "hello". */
  async serve(name: string, { replicas = 1, startSeconds = 0, ...spec }: Record<string, unknown> = {}): Promise<void> {
    const labels = { app: name };
    const script = `sleep ${Number(startSeconds)}; echo hello >/tmp/index.html; httpd -h /tmp; trap 'sleep 3; exit' TERM; sleep inf & wait`;
    const container = {
      name,
      image: BUSYBOX_IMAGE,
      command: ["sh", "-c", script],
      readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1 },
    };
    await this.apply(
      {
        apiVersion: "apps/v1",
        kind: "Deployment",
        metadata: { name },
        spec: {
          replicas,
          selector: { matchLabels: labels },
          template: { metadata: { labels }, spec: { containers: [container], ...spec } },
        },
      },
      { apiVersion: "v1", kind: "Service", metadata: { name }, spec: { selector: labels, ports: [{ port: 80 }] } },
    );
    await this.awaitPods(name, replicas as number);
  }

  /** What a new pod on `from` gets from the Service, which it finds through DNS. */
  fetch(service: string, from: Pick<LabHost, "name">): Promise<string> {
    return this.fetchUrl(`http://${service}.default.svc.cluster.local`, from);
  }

  async fetchUrl(url: string, from: Pick<LabHost, "name">): Promise<string> {
    const name = `client-${Date.now()}`;
    const script = `for try in $(seq 100); do wget -q -T 2 -O- '${url}' 2>/dev/null && exit; sleep 1; done; exit 1`;
    const spec = {
      nodeName: from.name,
      restartPolicy: "Never",
      containers: [{ name: "client", image: BUSYBOX_IMAGE, command: ["sh", "-c", script] }],
    };
    await eventually("the client pod to be accepted", () =>
      this.apply({ apiVersion: "v1", kind: "Pod", metadata: { name }, spec }).then(() => true),
    );
    await eventually(
      `${url} to answer ${from.name}`,
      async () => (await this.get<Pod>(`pod ${name}`)).status.phase === "Succeeded",
    );
    // The API server finds out only now that its connection to a kubelet that has rebooted is dead.
    const answer = await eventually("the client's log", () => this.do(`logs ${name}`));
    await this.do(`delete pod ${name} --wait=false`);
    return answer;
  }

  /** What a new pod on `from` gets from the web server at a pod's own address. */
  fetchPod(address: string, from: Pick<LabHost, "name">): Promise<string> {
    return this.fetchUrl(`http://${address.includes(":") ? `[${address}]` : address}`, from);
  }

  async budget(app: string, minAvailable: number): Promise<void> {
    await this.apply({
      apiVersion: "policy/v1",
      kind: "PodDisruptionBudget",
      metadata: { name: app },
      spec: { minAvailable, selector: { matchLabels: { app } } },
    });
  }
}

export const on = (host: Pick<LabHost, "name">) => ({ nodeSelector: { "kubernetes.io/hostname": host.name } });

/** A copy of one of the stack's kubeconfigs, which later runs leave as it is. */
export async function savedKubeconfig(stack: Stack, output = "kubeconfig"): Promise<Kube> {
  const file = join(stack.dir, `${output}-${Date.now()}`);
  writeFileSync(file, (await stack.outputs())[output]!, { mode: 0o600 });
  return new Kube(file);
}

/** What kubectl prints, also if it fails. */
export const answerTo = (kube: Kube, command: string) => kube.do(command).catch((error: Error) => error.message);

/** Whether the holder of `kubeconfig` may list Secrets. It is tried on `controlPlane`. */
export async function hasAccess(controlPlane: LabHost, kubeconfig: string): Promise<boolean> {
  await controlPlane.write("/root/tried.conf", kubeconfig);
  const answer = await controlPlane.run("kubectl --kubeconfig /root/tried.conf auth can-i list secrets -A || true");
  if (!["yes", "no"].includes(answer)) throw new Error(`The API did not say: ${answer}`);
  return answer === "yes";
}
