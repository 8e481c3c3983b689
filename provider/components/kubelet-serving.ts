// Serving certificates for a kubelet with `serverTLSBootstrap`. Control planes run scripts/approver.sh, which approves them.
import { z } from "zod";
import type { MemberContext } from "../clients/node-context";
import { isMemberOf, probeMembers } from "../clients/probe-members";
import { daemonUnit } from "../config/render/units";
import { milliseconds } from "../config/values/duration";
import { valueOf } from "../config/values/flags";
import { entryOf, unique } from "../config/values/objects";
import { RERUN } from "../errors";
import { installPackages } from "../os/packages";
import { isTrue } from "../plan/hazards/setup";
import { configMapSchema, type KubeNode } from "../plan/objects";
import { cloudNames, opensslName, ownNames } from "../plan/serving-names";
import { onEach, together } from "../runtime/concurrency";
import { managed } from "../runtime/managed";
import { holds } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { perRun } from "../runtime/run";
import { converge, onlyIf, type Step, type Steps } from "../runtime/step";
import { pollUntil } from "../runtime/waiting";
import { functionsOf, lines, PREAMBLE, sh } from "../scripts/script";
import { enable, isRunning, systemctl, unitPath } from "../scripts/systemd";
import { servingNamesObject } from "../stored/credentials";
import { APPROVER_SCRIPT, KUBELET_SERVING_CERTIFICATE } from "../stored/paths";
import { namesIn, servedCertificate } from "./api-certificate";
import { sharedFile } from "./credential-record";
import { nodeOf } from "./node-object";

const UNIT = "pulumi-kubeadm-approver";
const REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const requestSchema = z.object({
  metadata: z.object({ name: z.string() }),
  spec: z.object({ username: z.string() }),
  status: z.object({ conditions: z.array(z.unknown()).optional() }),
});

function asksForCertificate({ settings: { kubelet, kubeletExtraArgs } }: MemberContext): boolean {
  const flag = valueOf(kubeletExtraArgs, "rotate-server-certificates");
  return flag === undefined ? kubelet.serverTLSBootstrap === true : isTrue(flag);
}

const hasCloudProvider = ({ settings }: MemberContext): boolean =>
  valueOf(settings.kubeletExtraArgs, "cloud-provider") === "external";

function approver(remote: Remote): Step[] {
  const script = lines([PREAMBLE, functionsOf("approver"), sh`approve_requests`]);
  const unit = daemonUnit("Approves kubelets' serving certificates", {
    ExecStart: `/bin/sh ${APPROVER_SCRIPT}`,
    RuntimeDirectory: UNIT,
  });
  return [
    installPackages(remote, ["openssl"]),
    managed(remote, {
      name: "approve kubelets' certificates",
      files: [sharedFile(APPROVER_SCRIPT, `${script.text}\n`), { path: unitPath(UNIT), content: unit }],
      checks: { [`${UNIT}.service is off`]: isRunning(UNIT) },
      activate: lines([enable(UNIT), systemctl("restart", UNIT)]),
    }),
  ];
}

/** By cluster id. */
const startedApprovers = perRun(() => new Map<string, Promise<unknown>>());

/** A worker may be the only node that needs the approver, and the control planes' own updates do not know of that. */
const startApprovers = ({ api, clusterId, pausedControlPlanes }: MemberContext): Promise<unknown> =>
  entryOf(startedApprovers(api.task.run), clusterId, async () => {
    const { access, machines } = api.controlPlanes;
    const active = machines.filter(({ name }) => !pausedControlPlanes?.includes(name));
    const members = (await probeMembers(access, active)).filter(isMemberOf(clusterId));
    await onEach(members, ({ remote }) => remote.exclusively(() => converge(remote, approver(remote))));
  });

async function allowedNames(context: MemberContext): Promise<string> {
  const { api, machine } = context;
  const ofCloud = hasCloudProvider(context)
    ? cloudNames(
        machine.identity.nodeName,
        await api.nodes(),
        namesIn(await servedCertificate((await api.readyControlPlane()).remote)),
      )
    : [];
  return unique([...ownNames(machine.identity), ...ofCloud].map(opensslName)).join("\n");
}

/** The Node owns the list, so Kubernetes deletes it with the Node. */
function recordNames(context: MemberContext): Step {
  const { api, role, machine } = context;
  const name = servingNamesObject(machine.identity.nodeName);
  const path = `/api/v1/namespaces/kube-system/configmaps/${name}`;
  let wanted: object;
  return {
    name: "record the names of its serving certificate",
    async observe() {
      const [node, stored, names] = await together(
        nodeOf(context),
        api.get(path, configMapSchema),
        allowedNames(context),
      );
      if (!node) return [];
      const owner = { apiVersion: "v1", kind: "Node", name: node.metadata.name, uid: node.metadata.uid };
      wanted = { apiVersion: "v1", kind: "ConfigMap", metadata: { name, ownerReferences: [owner] }, data: { names } };
      const isRecorded = stored?.data?.names === names && stored.metadata.ownerReferences?.[0]?.uid === owner.uid;
      return isRecorded ? [] : [`the ConfigMap ${name} is missing or differs`];
    },
    async apply() {
      if (role === "worker") await startApprovers(context);
      await api.apply(path, wanted);
    },
  };
}

/** Come before the kubelet's restart, so that its request is approved at once. */
export function approvalSteps(context: MemberContext): Steps {
  const { remote, role } = context;
  const asks = asksForCertificate(context);
  const isNeeded = async (): Promise<boolean> => asks || holds(remote, sh`[ -e ${APPROVER_SCRIPT} ]`);
  return [
    ...(role === "controlPlane" ? approver(remote).map((step) => onlyIf(isNeeded, step)) : []),
    asks && recordNames(context),
  ];
}

/** A new node asks before its names are recorded. Any change to a request has the approvers judge it again. */
async function resubmit({ api, machine }: MemberContext): Promise<void> {
  const requests = await api.list(REQUESTS, requestSchema, {
    fieldSelector: "spec.signerName=kubernetes.io/kubelet-serving",
  });
  const body = { metadata: { annotations: { "pulumi-kubeadm/resubmitted-at": String(api.task.run.now()) } } };
  for (const { metadata, spec, status } of requests)
    if (spec.username === `system:node:${machine.identity.nodeName}` && !status.conditions)
      await api.request({
        method: "PATCH",
        path: `${REQUESTS}/${encodeURIComponent(metadata.name)}`,
        body,
        expects: [404],
      });
}

/** With a cloud provider, a kubelet may get its addresses only after this run. */
export function awaitServingCertificate(context: MemberContext): Step | false {
  const { remote } = context;
  const lack = async (): Promise<string | undefined> =>
    (await holds(remote, sh`[ -e ${KUBELET_SERVING_CERTIFICATE} ]`))
      ? undefined
      : "its kubelet has no serving certificate";
  return (
    asksForCertificate(context) &&
    !hasCloudProvider(context) && {
      name: "wait for the kubelet's serving certificate",
      observe: async () => [(await lack()) ?? []].flat(),
      async apply() {
        await startApprovers(context);
        await resubmit(context);
        const obstacle = await pollUntil(remote.task, milliseconds(remote.task.timeouts.retry), lack);
        if (obstacle)
          throw remote.error(
            "cannot serve logs and exec",
            obstacle,
            `See \`kubectl get csr\`, and \`journalctl -u ${UNIT}\` on a control plane. If a cloud gives the Node addresses, set cloudProvider. Fix the cause, ${RERUN}`,
          );
      },
    }
  );
}

/** A cloud provider may add addresses after this run, which a later one must record. */
export function awaitedAddresses(context: MemberContext, { spec }: KubeNode): string[] {
  const isUninitialized = spec.taints?.some(({ key }) => key === "node.cloudprovider.kubernetes.io/uninitialized");
  return asksForCertificate(context) && isUninitialized ? ["its serving certificate lacks the cloud's addresses"] : [];
}
