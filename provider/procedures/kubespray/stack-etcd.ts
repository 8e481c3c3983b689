// Moves each etcd member from its control plane's service into a static pod. The member keeps its id, its data and its
// CA, so the cluster's membership never changes, and a member that does not come up goes back to its service.
import { Etcd } from "../../clients/etcd";
import { kubeadmWith } from "../../clients/kubeadm";
import type { ControlPlaneMember } from "../../clients/node-context";
import { ETCD_CERTIFICATES } from "../../components/certificate-renewal";
import { spaceOf } from "../../components/etcd-space";
import { hostEtcdSettings, snapshotHostEtcd } from "../../components/host-etcd";
import { amendConfiguration } from "../../components/kubeadm-config";
import { manifestPath, podRecordFile, readPods, renderPods } from "../../components/static-pod-rendering";
import { imageTag, parkApiServer, PARKED, restart, revised } from "../../components/static-pods";
import { fullConfiguration } from "../../config/render/control-plane-spec";
import { clusterConfiguration, localConfiguration, podsConfiguration } from "../../config/render/kubeadm";
import { podSettingsOf } from "../../config/render/pod-settings";
import { flagsOf } from "../../config/render/static-pod";
import type { PodComponent } from "../../config/values/components";
import { withoutNamesOf } from "../../config/values/flags";
import { asJson, type Bag, omit, pick } from "../../config/values/objects";
import { versionIn } from "../../config/values/versions";
import { HostError, RERUN } from "../../errors";
import { awaitServing, checkQuorum } from "../../phases/serving";
import { hasRoom, quotaOf, tooSmallQuota } from "../../plan/etcd-quota";
import { imageRefusal, KUBESPRAY, stackedInheritance } from "../../plan/kubespray";
import { onEach, together } from "../../runtime/concurrency";
import { countedOperation, operation } from "../../runtime/operation";
import { existingPaths, look } from "../../runtime/reads";
import { type Part, transact } from "../../runtime/transaction";
import { lines, sh, using } from "../../scripts/script";
import { HOST_ETCD_FILE, PKI_DIR, RUN_DIR } from "../../stored/paths";
import {
  checkAllTakePart,
  checkNoneLeaves,
  type ClusterMembers,
  reachControlPlanes,
  type ReachedControlPlanes,
} from "../participants";

const RESTARTED: PodComponent[] = ["etcd", "apiServer", "controllerManager"];

/** Kubespray keeps the CA's key beside its certificate. */
async function caFilesOf({ remote }: ControlPlaneMember): Promise<{ certificate: string; key: string }> {
  const certificate = (await hostEtcdSettings(remote))["trusted-ca-file"] ?? "";
  const key = certificate.replace(/\.pem$/, "-key.pem");
  if (key !== certificate && (await existingPaths(remote, [key])).length > 0) return { certificate, key };
  throw remote.error(
    "cannot move etcd into a static pod",
    `it lacks ${key}`,
    `Copy that from the first etcd host, ${RERUN}`,
  );
}

/** They are made elsewhere and then moved in, since our own calls to etcd use the files that they replace. */
async function certificatesPart(node: ControlPlaneMember): Promise<Part> {
  const { certificate, key } = await caFilesOf(node);
  const work = `${RUN_DIR}/etcd-certificates`;
  const documents = [
    localConfiguration(node.machine.identity),
    { ...clusterConfiguration(node.cluster), certificatesDir: work },
  ];
  const names = ["etcd/ca", ...ETCD_CERTIFICATES].flatMap((name) => [`${name}.key`, `${name}.crt`]);
  return {
    alters: names.map((name) => `${PKI_DIR}/${name}`),
    apply: sh`(trap ${sh`rm -rf ${work}`.text} EXIT; rm -rf ${work}; mkdir -m 700 ${work} ${work}/etcd
      install -m 644 ${certificate} ${work}/etcd/ca.crt; install -m 600 ${key} ${work}/etcd/ca.key
      ${lines(ETCD_CERTIFICATES.map((name) => kubeadmWith(documents, "init", "phase", "certs", name.replace("/", "-"))))}
      for name in ${names}; do cp -a ${work}/"$name" ${PKI_DIR}/"$name.new"; mv -fT ${PKI_DIR}/"$name.new" ${PKI_DIR}/"$name"; done)`,
  };
}

const STOP_SERVICE: Part = {
  files: [{ path: HOST_ETCD_FILE, content: "" }],
  alters: [manifestPath("apiServer"), PARKED],
  apply: lines([parkApiServer, sh`systemctl -q disable --now etcd`]),
  undo: using(
    "etcd-stop",
    sh`systemctl -q enable etcd; systemctl -q is-active etcd || { await_etcd_exit; systemctl start etcd; }`,
  ),
};

async function renderStacked(node: ControlPlaneMember): ReturnType<typeof renderPods> {
  const { api, remote, machine, cluster } = node;
  const [{ record, live }, settings, members] = await together(
    readPods(remote),
    hostEtcdSettings(remote),
    new Etcd(api.controlPlanes).members(),
  );
  if (!record?.inherited || !live.apiServer)
    throw remote.error(
      "cannot move etcd into a static pod",
      "its adoption is not finished",
      "Put etcd.hostService back, and run `pulumi up` first.",
    );
  const namesOldDir = (component: PodComponent): boolean =>
    [
      ...(record.podSettings[component]?.flags ?? []),
      ...withoutNamesOf(live[component] ? flagsOf(live[component]) : [], record.owned[component]?.flags ?? []),
    ].some((flag) => flag.includes(KUBESPRAY.certificatesDir));
  const { nodeName, nodeIp } = machine.identity;
  const peers = members.map(({ name, ip, peerUrl }) => `${ip === nodeIp ? nodeName : name}=${peerUrl}`);
  // A new etcd.dataDir waits for the node's own update, which moves the data.
  const { etcd } = podsConfiguration({ ...cluster, etcd: omit(cluster.etcd, ["dataDir"]) }) as Bag;
  const spec = asJson({
    configuration: { ...record.configuration, etcd },
    podSettings: { ...record.podSettings, etcd: podSettingsOf({ ...node, settings: { files: {} } }, "etcd") },
  });
  const rendered = await renderPods(remote, "kubeadm", machine.identity, spec, {
    live,
    owned: record.owned,
    inherited: stackedInheritance(record.inherited, settings, RESTARTED.filter(namesOldDir)),
    etcdJoinFlags: [`--initial-cluster=${peers.join(",")}`, "--initial-cluster-state=existing"],
  });
  return {
    ...rendered,
    record: { ...rendered.record, owned: { ...record.owned, ...pick(rendered.record.owned, RESTARTED) } },
  };
}

async function checkCanStack(node: ControlPlaneMember): Promise<void> {
  const { remote } = node;
  const [{ pods }, printed, space] = await together(
    renderStacked(node),
    look(remote, sh`etcd --version`),
    spaceOf(node),
    caFilesOf(node),
  );
  const { pod } = pods.find(({ component }) => component === "etcd")!;
  const next = imageRefusal(versionIn(printed), imageTag(pod));
  if (next)
    throw remote.error(
      "cannot move etcd into a static pod",
      `it runs ${versionIn(printed)}, and the image is ${imageTag(pod)}`,
      next,
    );
  if (space && !hasRoom(space.size, quotaOf(pod)))
    throw new HostError(remote.label, tooSmallQuota(space.size, quotaOf(pod)));
}

const STACK_MEMBER = operation<ControlPlaneMember>()
  .phase("check that the other members keep the quorum", checkQuorum)
  .phase("swap the service for a static pod", async (node) => {
    const { remote } = node;
    const [{ pods, record }, certificates] = await together(renderStacked(node), certificatesPart(node));
    const restarts = pods
      .filter(({ component }) => RESTARTED.includes(component))
      .map((pod) => restart(remote, revised(pod), undefined));
    remote.task.hasChanged = true;
    await transact(remote, "move etcd into a static pod", [
      { ...certificates, action: "move etcd into a static pod", files: [podRecordFile(record)] },
      STOP_SERVICE,
      ...restarts.map((part) => ({ ...part, action: undefined })),
    ]);
  })
  .phase("wait for its member and its API server", awaitServing);

async function storeStackedConfiguration({ api, controlPlanes: [first] }: ReachedControlPlanes): Promise<void> {
  const { record } = await readPods(first!.remote);
  const { etcd } = fullConfiguration(record!, record!.inherited);
  await amendConfiguration(api, { etcd, certificatesDir: PKI_DIR });
}

/** `cluster.version` must be the release that the control planes run. */
export const STACK_ETCD = countedOperation<ClusterMembers>()
  .phase("refuse while a control plane leaves", ({ api, cluster }) =>
    checkNoneLeaves(api, cluster.controlPlanes, "cannot move etcd into static pods"),
  )
  .find("reach every control plane", reachControlPlanes)
  .phase("check that each takes part", (reached) => checkAllTakePart(reached, "move etcd into static pods"))
  .find("find those that still run the service", async ({ controlPlanes }) => ({
    due: (await onEach(controlPlanes, async (node) => ((await readPods(node.remote)).live.etcd ? [] : [node]))).flat(),
  }))
  .everywhere("check that each can take the pod", { nodes: ({ due }) => due, run: checkCanStack })
  .rolling("take a snapshot", {
    nodes: ({ due }) => due.slice(0, 1),
    run: (node) => node.remote.exclusively(() => snapshotHostEtcd(node, "before-static-pods")),
  })
  .rolling("move one member at a time", {
    nodes: ({ due }) => due,
    run: (node) => node.remote.exclusively(() => STACK_MEMBER.run(node.remote.task, node)),
  })
  .phase("tell kubeadm", storeStackedConfiguration);
