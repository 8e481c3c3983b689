// Collects what a bug report needs. It reads no key, kubeconfig or Secret, and scrubs all that it does read.
import { stringify } from "yaml";
import { z } from "zod";
import { Api, SYSTEM_PODS } from "../clients/kubernetes";
import { machineOfHost } from "../config/host";
import type { StoredCluster } from "../config/stored-cluster";
import { POD_NAMES } from "../config/values/components";
import { parseConfigFile } from "../config/values/kubernetes-yaml";
import { mapValues } from "../config/values/objects";
import { HostError } from "../errors";
import { podSchema } from "../plan/objects";
import { scrubText, withoutUsersText } from "../plan/scrub";
import { remoteOf } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { gather } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Task } from "../runtime/task";
import { attemptWithin } from "../runtime/waiting";
import { type Script, sh, using } from "../scripts/script";
import { FLAGS_FILE, KUBELET_CONFIG, LOG_DIR, MANIFESTS_DIR, RECORD_FILE } from "../stored/paths";

const LINES = 2000;
const LIMIT_MS = 60_000;

const journal = (...units: string[]): Script =>
  sh`journalctl --no-pager -q -o short-iso -n ${LINES} ${units.flatMap((unit) => ["-u", unit])}`;

const podLog = (name: string): Script =>
  sh`for file in $(ls -t "$(${using("folders", sh`pod_logs_dir`)})"/kube-system_${name}-*/*/*.log | head -n 2); do tail -v -n ${LINES} "$file"; done`;

/** The logs of hooks, of maintenance and of a backup's upload are left out, since the user's own scripts wrote them. */
const READS: Record<string, Script> = {
  "machine.txt": sh`set +e; date -u; uname -a; cat /etc/os-release; uptime; free -m; timeout 5 df -hl -x overlay -x tmpfs; ip -br address; ip route; ss -ltn; systemctl --failed --no-pager`,
  "record.json": sh`cat ${RECORD_FILE}`,
  "kubelet-config.yaml": sh`cat ${KUBELET_CONFIG}`,
  "kubeadm-flags.env": sh`cat ${FLAGS_FILE}`,
  "kubelet.log": journal("kubelet"),
  "containerd.log": journal("containerd"),
  "services.log": journal(
    ...["host", "network", "routes", "haproxy", "keepalived", "approver", "renew", "fence"].map(
      (name) => `pulumi-kubeadm-${name}`,
    ),
    "etcd",
  ),
  "jobs.log": sh`for file in ${LOG_DIR}/*.log; do case $file in */hook-* | */maintenance.log | */backup.log) ;; *) tail -v -n 300 "$file" ;; esac; done`,
  ...Object.fromEntries(
    [...Object.values(POD_NAMES), "kube-proxy", "coredns"].map((name) => [`${name}.log`, podLog(name)]),
  ),
  ...Object.fromEntries(
    Object.values(POD_NAMES).map((name) => [`manifests/${name}.yaml`, sh`cat ${MANIFESTS_DIR}/${name}.yaml`]),
  ),
};

/** By path in the archive. */
export type Files = Record<string, string>;

/** Secrets are masked first, since YAML may quote or fold a text. */
const yamlOf = ({ run }: Task, value: unknown): string =>
  stringify(
    JSON.parse(
      JSON.stringify(value, (_key, inner: unknown) => (typeof inner === "string" ? run.secrets.redact(inner) : inner)),
    ),
    { lineWidth: 0 },
  );

/** A failure or a delay becomes a file of its own, since a report is most needed when things are down. */
async function collect(task: Task, folder: string, read: () => Promise<Files>): Promise<Files> {
  const found = await attemptWithin(task, LIMIT_MS, read);
  const files =
    found && !(found instanceof HostError)
      ? found
      : { "not-read.txt": `${found?.message ?? "It did not answer in time."}\n` };
  return Object.fromEntries(
    Object.entries(files).flatMap(([name, text]) => (text ? [[`${folder}/${name}`, text]] : [])),
  );
}

/** A pod's environment may hold anything. */
function withoutEnvironment(task: Task, manifest: string): string {
  const pod = parseConfigFile(manifest);
  return pod ? yamlOf(task, withoutUsersText(pod)) : "It is not valid YAML, and so could not be scrubbed.\n";
}

async function machineFiles(remote: Remote): Promise<Files> {
  await remote.connect();
  return mapValues(await gather(remote, READS), (text, name) =>
    text && name.startsWith("manifests/") ? withoutEnvironment(remote.task, text) : text,
  );
}

const eventSchema = z.object({
  lastTimestamp: z.string().nullish(),
  reason: z.string().optional(),
  message: z.string().optional(),
  involvedObject: z.object({ kind: z.string().optional(), name: z.string().optional() }),
});

/** Only kube-system's objects, and of a pod only its status. */
async function apiFiles(api: Api): Promise<Files> {
  const [nodes, pods, events] = await together(
    api.nodes(),
    api.list(SYSTEM_PODS, podSchema),
    api.list("/api/v1/namespaces/kube-system/events", eventSchema, { limit: "1000" }),
  );
  return {
    "nodes.yaml": yamlOf(
      api.task,
      nodes.map(({ metadata: { name, labels }, spec, status }) => ({
        name,
        labels,
        spec,
        status: { ...status, images: undefined },
      })),
    ),
    "kube-system-pods.yaml": yamlOf(
      api.task,
      pods.map(({ metadata: { name }, spec: { nodeName }, status }) => ({ name, nodeName, status })),
    ),
    "kube-system-events.yaml": yamlOf(api.task, events),
  };
}

/** `names` are the machines to read. `others` are files to scrub and add. */
export async function supportFiles(task: Task, stored: StoredCluster, names: string[], others: Files): Promise<Files> {
  const { secrets } = task.run;
  const state = stored.resources.map(({ kind, id, maskedOutputs }) => ({
    kind,
    id,
    outputs: withoutUsersText(maskedOutputs, (text) => void secrets.hide(text)),
  }));
  const hosts = stored.hosts.filter(({ outputs }) => names.includes(outputs.name));
  const cluster = stored.cluster?.outputs;
  const collected = await Promise.all([
    ...hosts.map(({ id, outputs }) =>
      collect(task, `nodes/${encodeURIComponent(outputs.name)}`, () =>
        machineFiles(remoteOf({ task, ssh: outputs.cluster.ssh }, machineOfHost(outputs, id, outputs.identity))),
      ),
    ),
    cluster &&
      collect(task, "api", () =>
        apiFiles(Api.through({ task, ssh: cluster.ssh }, cluster.name, cluster.controlPlanes)),
      ),
  ]);
  const files = collected.reduce<Files>((all, more) => ({ ...all, ...more }), {
    ...others,
    "state.yaml": yamlOf(task, state),
  });
  // A Host's id is the key that signs its node's hooks. Its start is enough to tell it from others.
  const shortened = (text: string, name: string): string =>
    /(state\.yaml|record\.json)$/.test(name) ? text.replace(/\b([\da-f]{8})-[\da-f-]{27}\b/g, "$1") : text;
  return mapValues(files, (text, name) => scrubText(secrets.redact(shortened(text, name))));
}
