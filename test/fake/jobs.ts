// What the provider's long commands do on a fake host. Each ends as it starts.
import { parse, stringify } from "yaml";
import { POD_NAMES } from "../../provider/config/values/components";
import { UNDO_SCRIPT } from "../../provider/runtime/transaction";
import { AUTHORITIES } from "../../provider/stored/archive";
import { applyScript, erase, put } from "./files";
import { clusterConfigurationIn, KUBE_PROXY_CONFIG, patchedPod } from "./kubeadm";
import { CONFIG_MAPS, registerNode, store } from "./kubernetes";
import { releasedFile } from "./released";
import { keysOn } from "./secrets";
import { everyMatch, firstMatch, pattern } from "./words";
import { apiServes, type FakeHost, hostOf, runsPod, unknownScript, type World } from "./world";

const RECORDS = "/var/lib/pulumi-kubeadm";
const DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets";
const API_SERVER_MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const KUBELET_CONFIG = "/var/lib/kubelet/config.yaml";

export function storeKubeadmConfig(world: World, configuration: object): void {
  const data = { ClusterConfiguration: stringify(configuration) };
  store(world, CONFIG_MAPS, { kind: "ConfigMap", metadata: { name: "kubeadm-config" }, data });
}

/** It has no pods, so every roll-out of it is done at once. */
export function installKubeProxy(world: World): void {
  store(world, CONFIG_MAPS, { ...KUBE_PROXY_CONFIG, metadata: { name: "kube-proxy" } });
  storeKubeProxyDaemonSet(world);
}

function storeKubeProxyDaemonSet(world: World): void {
  const stored = world.objects.get(`${CONFIG_MAPS}/kubeadm-config`)!.data!.ClusterConfiguration!;
  const image = `registry.k8s.io/kube-proxy:${(parse(stored) as { kubernetesVersion: string }).kubernetesVersion}`;
  const template = { spec: { containers: [{ name: "kube-proxy", image }] } };
  const daemonSet = { kind: "DaemonSet", metadata: { name: "kube-proxy" }, spec: { template }, status: {} };
  store(world, DAEMON_SETS, daemonSet);
}

/** Like kubeadm, it does nothing until all API servers have one release. Fake kubelets keep no mirror pods, so any there is stale. */
function upgradeAddons(world: World): void {
  const manifests = world.etcd.map((name) => hostOf(world, name).files.get(API_SERVER_MANIFEST)?.content);
  const mirrorPods = [...world.objects.values()].filter(({ kind }) => kind === "Pod").map((pod) => stringify(pod));
  const releases = [...manifests, ...mirrorPods].flatMap(
    (text) => /kube-apiserver:(v[\d.]+)/.exec(text ?? "")?.[1] ?? [],
  );
  if (new Set(releases).size === 1 && world.objects.has(`${DAEMON_SETS}/kube-proxy`)) storeKubeProxyDaemonSet(world);
}

function writeStaticPods({ files, ip, name }: FakeHost): void {
  for (const pod of Object.values(POD_NAMES)) {
    const patch = files.get(`/etc/pulumi-kubeadm/patches/${pod}+json.json`)!.content;
    put(files, `/etc/kubernetes/manifests/${pod}.yaml`, patchedPod(pod, patch, ip, name), "600");
  }
}

function becomeMember(world: World, host: FakeHost, isControlPlane: boolean, joins = false): void {
  const copied = isControlPlane
    ? [...AUTHORITIES.map((name) => `pki/${name}`), "pki/apiserver.crt", "admin.conf"]
    : ["pki/ca.crt"];
  const peer = joins ? world.hosts.find((other) => apiServes(world, other)) : undefined;
  for (const path of [...copied, "kubelet.conf"].map((name) => `/etc/kubernetes/${name}`))
    put(host.files, path, (path.includes("/pki/") && peer?.files.get(path)?.content) || releasedFile("h1", path));
  put(host.files, KUBELET_CONFIG, "kind: KubeletConfiguration\n");
  if (isControlPlane) {
    writeStaticPods(host);
    if (!world.etcd.includes(host.name)) world.etcd.push(host.name);
  }
  registerNode(world, host);
}

function init(world: World, host: FakeHost, script: string): void {
  const [yaml = ""] = firstMatch(script, pattern`printf %s § >"\$PRIVATE/kubeadm.yaml"`);
  world.events.push(`${host.name}: ${script.includes("snapshot restore") ? "init from a backup" : "init"}`);
  if (script.includes("upload-config/kubeadm")) return becomeMember(world, host, true);
  // The peers of this try may have come first. Those of an earlier one have been reset.
  const isPeer = (name: string) => host.files.get(`${RECORDS}/pods.json`)!.content.includes(`${name}=https`);
  world.etcd = world.etcd.filter((name) => name !== host.name && isPeer(name));
  storeKubeadmConfig(world, clusterConfigurationIn(yaml));
  installKubeProxy(world);
  if (!script.includes("snapshot restore")) world.secretPrefix = keysOn(host)[0]?.prefix;
  becomeMember(world, host, true);
}

export const linkedKubelet = (script: string): string | undefined =>
  firstMatch(script, pattern`ln -sfT '/opt/pulumi-kubeadm/v([\d.]+)/bin/kubelet'`)[0];

/** Returns the part of a transaction that makes the change. */
function change(world: World, host: FakeHost, transaction: string): string {
  const [script = ""] = firstMatch(transaction, pattern`\napply=§\n`);
  const note = (event: string) => world.events.push(`${host.name}: ${event}`);
  const [verb] = firstMatch(script, pattern` upgrade § --config`);
  const kubelet = linkedKubelet(script);
  if (verb) {
    note(`upgrade ${verb}`);
    applyScript(host.files, script);
    writeStaticPods(host);
    const { configuration } = JSON.parse(host.files.get(`${RECORDS}/pods.json`)!.content) as { configuration: object };
    if (verb === "apply") storeKubeadmConfig(world, configuration);
    upgradeAddons(world);
  } else
    for (const [pod] of everyMatch(script, pattern`mv -fT § '/etc/kubernetes/manifests/([\w-]+).yaml'`).map((one) =>
      one.slice(1),
    ))
      note(`restart ${pod}`);
  if (host.controllerManager && script.includes("kube-apiserver.yaml")) host.controllerManager = "backing off";
  if (script.includes("\nrestart_kubelet "))
    note((kubelet ?? host.kubeletVersion) === host.kubeletVersion ? "restart kubelet" : "upgrade kubelet");
  host.kubeletVersion = kubelet ?? host.kubeletVersion;
  const [, server] = /server: \*\)\.\*#\\1([^#]+)#' '\/etc\/kubernetes\/kubelet.conf/.exec(script) ?? [];
  if (server) put(host.files, "/etc/kubernetes/kubelet.conf", `server: ${server}\n`);
  return script;
}

function reset(world: World, host: FakeHost, script: string): void {
  const isMember = host.files.has("/etc/kubernetes/kubelet.conf");
  if (isMember) world.events.push(`${host.name}: reset`);
  erase(host.files, "/etc/kubernetes", "/var/lib/kubelet", "/etc/pulumi-kubeadm/patches", "/etc/cni/net.d");
  erase(
    host.files,
    ...["incomplete", "after-join", "pods.json", "node-uid", "files"].map((name) => `${RECORDS}/${name}`),
  );
  if (!script.includes("\nrelease_machine '")) return;
  world.events.push(`${host.name}: release`);
  erase(host.files, RECORDS, "/etc/pulumi-kubeadm");
}

/** The API server is parked, or the files are written, and nothing has come up with them. */
function cutTransaction(host: FakeHost, transaction: string): void {
  const [script = ""] = firstMatch(transaction, pattern`\napply=§\n`);
  const end = script.lastIndexOf("mkdir -p '/etc/kubernetes/manifests'");
  host.beforeTransaction = { files: structuredClone(host.files), kubeletVersion: host.kubeletVersion };
  host.losesPowerIn = undefined;
  applyScript(host.files, end < 0 ? script : script.slice(0, end));
  put(host.files, UNDO_SCRIPT);
}

function undo(world: World, host: FakeHost): void {
  Object.assign(host, host.beforeTransaction, { beforeTransaction: undefined });
  world.events.push(`${host.name}: undo`);
}

/** A survivor's log is as long as its revision is high. */
function readSurvivor(world: World, host: FakeHost, script: string): void {
  if (runsPod(host, "etcd")) throw new TypeError(`The data of ${host.name} was copied while its etcd ran.`);
  const isOwnData = !host.etcdData || script.includes("before-restore-");
  world.events.push(`${host.name}: read ${isOwnData ? "its own" : "restored"} data`);
  const [scratch, { revision = 1 }] = [`${RECORDS}/restore/work/scratch`, host];
  put(host.files, `${scratch}/header.json`, JSON.stringify({ header: { cluster_id: 1, revision } }));
  put(host.files, `${scratch}/log-end`, `lastindex: ${revision}, lastterm: 2`);
}

function restore(world: World, host: FakeHost, script: string): void {
  const { name } = host;
  const event = Object.entries({
    "snapshot restore": "build restored data",
    "; stop_control_plane ": "stop static pods",
    "It had no data before": "swap data back",
    "before-restore-": "swap data",
    "did not come up": "start static pods",
  }).find(([sign]) => script.includes(sign));
  if (event) world.events.push(`${name}: ${event[1]}`);
  else if (!/tar -(xzf|tvzPf)/.test(script)) unknownScript(script);
  const [members] = firstMatch(script, pattern`--initial-cluster §`);
  if (members) world.restoredEtcd = members.split(",").map((member) => member.split("=")[0]!);
  if (event?.[1] === "swap data") host.etcdData = "restored";
  if (event?.[1] === "swap data back") host.etcdData = undefined;
  if (event?.[1] !== "start static pods" || host.etcdData !== "restored") return;
  host.etcdData = "restored and started";
  world.etcd = [...world.restoredEtcd!];
  if (world.backup) world.objects = structuredClone(world.backup);
}

const KNOWN_JOBS = ["init", "join", "restore", "change", "download", "images", "packages", "start"];

export function runJob(world: World, host: FakeHost, name: string, script: string): void {
  host.lastJobFailed = host.failsJob?.test(script);
  if (host.lastJobFailed) return;
  if (name === "undo") return undo(world, host);
  if (name === "change" && host.losesPowerIn?.test(script)) return cutTransaction(host, script);
  const stage = /^hook-h\d+-(\w+)/.exec(name)?.[1];
  if (stage) return void world.events.push(`${name.split("-")[1]}: ${stage} hook`);
  if (name === "etcd") {
    if (script.includes("drop_etcd_log")) return;
    const isCompaction = script.includes("kv/compaction");
    if (!isCompaction && world.etcdSpace)
      world.etcdSpace.large = world.etcdSpace.large.filter((one) => one !== host.name);
    return void world.events.push(isCompaction ? "compact" : `${host.name}: defragment`);
  }
  if (name === "restore" && script.includes("\nsnapshot_survivor '")) return readSurvivor(world, host, script);
  if (name === "backup") return void world.events.push(`${host.name}: back up`);
  if (name === "reset") return script.includes("kubeadm reset") ? reset(world, host, script) : undefined;
  if (name === "download")
    for (const [path = ""] of everyMatch(script, pattern`if \[ ! -x § \]`)) put(host.files, path);
  if (!KNOWN_JOBS.includes(name)) unknownScript(`The job ${name}`);
  if (name === "start" && host.controllerManager) host.controllerManager = "fragile";
  if (name === "init") init(world, host, script);
  if (name === "restore") restore(world, host, script);
  if (name === "join") {
    world.events.push(`${host.name}: join`);
    const isControlPlane = script.includes("certificateKey");
    becomeMember(world, host, isControlPlane, true);
    const [, server] = /server"?: ?"?(https:[^\s"]+)/.exec(script) ?? [];
    if (!isControlPlane) put(host.files, "/etc/kubernetes/kubelet.conf", `server: ${server}\n`);
  }
  applyScript(host.files, name === "change" ? change(world, host, script) : script);
}
