// Renews certificates that have expired or soon will.
import { X509Certificate } from "node:crypto";
import { issueCredential } from "../clients/client-credential";
import { withConfiguration } from "../clients/kubeadm";
import type { MemberContext } from "../clients/node-context";
import { probeMembers } from "../clients/probe-members";
import type { Machine } from "../config/machine";
import { clusterConfiguration, localConfiguration } from "../config/render/kubeadm";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { hasEtcdPods } from "../config/settings";
import { certificatesIn } from "../config/values/credentials";
import { milliseconds } from "../config/values/duration";
import { RERUN } from "../errors";
import { controlPlaneLeadMs, hasExpired } from "../plan/certificates";
import type { Access, NodeHost } from "../runtime/access";
import { onEach } from "../runtime/concurrency";
import { runJob } from "../runtime/jobs";
import { look } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { begin, converge, type Step } from "../runtime/step";
import { writeFile } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";
import { systemctl } from "../scripts/systemd";
import { CA_FILE, KUBELET_CERTIFICATE, PKI_DIR, RESTART_MARKER } from "../stored/paths";

/** Of the certificates that `print` prints, those of CAs count only with `isCa`. */
async function expiries(remote: Remote, print: Script, isCa = false): Promise<string[]> {
  const printed = await look(remote, sh`{ ${print}; } 2>/dev/null | sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p'`);
  return certificatesIn(printed)
    .map((pem) => new X509Certificate(pem))
    .filter(({ ca }) => isCa || !ca)
    .map(({ validTo }) => new Date(validTo).toISOString());
}

const earliestExpiry = async (remote: Remote, print: Script): Promise<string | undefined> =>
  (await expiries(remote, print)).sort()[0];

export const ETCD_CERTIFICATES = ["apiserver-etcd-client", "etcd/server", "etcd/peer", "etcd/healthcheck-client"];

/** The certificates in the PKI folder that `kubeadm certs renew` renews. */
export function renewedCertificates(cluster: ClusterForControlPlane): string[] {
  const ofEtcd = hasEtcdPods(cluster) ? ETCD_CERTIFICATES : [];
  return ["apiserver", "apiserver-kubelet-client", "front-proxy-client", ...ofEtcd];
}

/** The earliest expiry among all that `kubeadm certs renew` renews. */
export function controlPlaneExpiry(remote: Remote, cluster: ClusterForControlPlane): Promise<string | undefined> {
  const files = renewedCertificates(cluster).map((name) => `${PKI_DIR}/${name}.crt`);
  const embedded = sh`for name in admin controller-manager scheduler; do sed -n 's/^ *client-certificate-data: //p' /etc/kubernetes/$name.conf | base64 -d; done`;
  return earliestExpiry(remote, sh`cat ${files}; ${embedded}`);
}

export const kubeletExpiry = (remote: Remote): Promise<string | undefined> =>
  earliestExpiry(remote, sh`cat ${KUBELET_CERTIFICATE}`);
/** During a rotation the file holds two CAs, of which the first signs. */
export const caExpiry = async (remote: Remote): Promise<string | undefined> =>
  (await expiries(remote, sh`cat ${CA_FILE}`, true))[0];

export const renewAll = ({ identity }: Machine, cluster: ClusterForControlPlane, kubeadm = "kubeadm"): Script =>
  withConfiguration([localConfiguration(identity), clusterConfiguration(cluster)], kubeadm, "certs", "renew", "all");

/**
 * Needs no API. Servers reload the new files at once, and the marker makes the node's update restart every static pod.
 */
async function renew(remote: Remote, machine: Machine, cluster: ClusterForControlPlane): Promise<void> {
  if (hasExpired(await caExpiry(remote)))
    throw remote.error(
      "cannot renew its certificates",
      "the cluster's CA has expired",
      `Give rotate.ca a new value, ${RERUN}`,
    );
  await begin(remote, "renew certificates");
  await runJob(remote, {
    name: "renew",
    purpose: "renew its certificates",
    script: lines([sh`: >${RESTART_MARKER}`, renewAll(machine, cluster), sh`sync -f ${PKI_DIR}`]),
  });
}

/**
 * Renews on all control planes before any restarts: an etcd member with new certificates finds no quorum among expired
 * peers.
 */
export async function renewExpired(
  access: Access,
  cluster: ClusterForControlPlane,
  machines: Machine[],
): Promise<void> {
  const members = (await probeMembers(access, machines)).filter(({ membership }) => membership === "member");
  await onEach(members, ({ remote, machine }) =>
    remote.exclusively(async () => {
      await converge(remote, [reissueKubelet({ remote, machine })]);
      if (!hasExpired(await controlPlaneExpiry(remote, cluster))) return;
      await renew(remote, machine, cluster);
      // Pods that have been failing would otherwise sit out a back-off of minutes.
      await remote.run("restart the kubelet", sh`systemctl restart kubelet || true`);
    }),
  );
}

export function renewCertificates({ remote, machine, cluster, api }: MemberContext<ClusterForControlPlane>): Step {
  let expiresAt: string | undefined;
  return {
    name: "renew certificates",
    async observe() {
      expiresAt = await controlPlaneExpiry(remote, cluster);
      const leadMs = controlPlaneLeadMs(cluster.certificates);
      return hasExpired(expiresAt, Date.now() + leadMs)
        ? [`its certificates ${hasExpired(expiresAt) ? "expired" : "expire"} on ${expiresAt}`]
        : [];
    },
    async apply() {
      const { access, machines } = api.controlPlanes;
      await (hasExpired(expiresAt) ? renewExpired(access, cluster, machines) : renew(remote, machine, cluster));
    },
  };
}

/** A kubelet rotates its own certificate, unless it was stopped or disconnected until the certificate expired. */
function reissueKubelet(node: NodeHost, findIssuer = (): Promise<NodeHost> => Promise.resolve(node)): Step {
  const { remote, machine } = node;
  return {
    name: "reissue the kubelet's certificate",
    observe: async () => (hasExpired(await kubeletExpiry(remote)) ? ["the kubelet's certificate has expired"] : []),
    async apply() {
      const { credential } = await issueCredential(
        await findIssuer(),
        `system:node:${machine.identity.nodeName}`,
        "system:nodes",
        milliseconds("30d"),
      );
      const content = [credential.certificate, credential.key]
        .map((part) => Buffer.from(part, "base64").toString())
        .join("");
      const path = KUBELET_CERTIFICATE.replace("current", "reissued");
      await remote.run(
        "reissue the kubelet's certificate",
        lines([
          writeFile({ path, content, mode: "600" }),
          sh`ln -sfT ${path} ${KUBELET_CERTIFICATE}`,
          systemctl("restart", "kubelet"),
        ]),
      );
    },
  };
}

/**
 * Reissues an expired kubelet certificate. A control plane signs its own, since the API is down until its kubelet runs.
 */
export const rescueKubelet = (context: MemberContext): Step =>
  reissueKubelet(context, context.role === "worker" ? () => context.api.readyControlPlane() : undefined);
