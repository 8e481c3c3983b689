// A kubelet's part in a rotation of the CA.
import { KUBELET_CONF } from "../../clients/kubelet-api";
import { isIssuedBy, kubeletKeyPair } from "../../clients/x509";
import { sharedFile } from "../../components/credential-record";
import { withEmbeddedCa } from "../../components/published-cas";
import { certificatesIn } from "../../config/values/credentials";
import { acceptedAt } from "../../plan/rotation";
import { ownNames } from "../../plan/serving-names";
import type { NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { readIfExists } from "../../runtime/reads";
import { transact } from "../../runtime/transaction";
import { type HostFile, writeChanged } from "../../scripts/files";
import { lines, sh } from "../../scripts/script";
import type { Rotation, Stage } from "../../stored/credentials";
import { CA_FILE, KUBELET_CERTIFICATE, KUBELET_SERVING_CERTIFICATE } from "../../stored/paths";
import { kubeletRestart } from "../roll-nodes";
import { clusterCaOf } from "./new-cas";

/** The kubelet reads this file again as it runs, to judge its callers. */
export const trustOnWorker = ({ remote }: NodeHost, rotation: Rotation, stage: Stage): Promise<unknown> =>
  remote.exclusively(() =>
    remote.run("take the cluster's CAs", writeChanged([sharedFile(CA_FILE, acceptedAt(clusterCaOf(rotation), stage))])),
  );

/** The files of the kubelet's that still depend on the old CA, with their new content. */
async function kubeletFilesFor(
  { remote, machine: { identity } }: NodeHost,
  rotation: Rotation,
  validityMs: number,
): Promise<{ files: HostFile[]; links: string[] }> {
  const { next, key } = clusterCaOf(rotation);
  const [kubeconfig = "", client, serving] = await onEach(
    [KUBELET_CONF, KUBELET_CERTIFICATE, KUBELET_SERVING_CERTIFICATE],
    (path) => readIfExists(remote, path),
  );
  const isOld = (text = ""): boolean =>
    !certificatesIn(text)
      .slice(0, 1)
      .some((pem) => isIssuedBy(pem, next));
  const links = [
    ...(isOld(client) ? [KUBELET_CERTIFICATE] : []),
    ...(serving && isOld(serving) ? [KUBELET_SERVING_CERTIFICATE] : []),
  ];
  const files = await onEach(links, async (link) => {
    const names = link === KUBELET_CERTIFICATE ? undefined : ownNames(identity);
    const made = await kubeletKeyPair(identity.nodeName, validityMs, { certificate: next, key }, names);
    // The chain is for a scraper such as metrics-server, which still trusts only the old CA.
    return sharedFile(targetOf(link, rotation), made.certificate + (names ? rotation.crossSigned : "") + made.key);
  });
  const wanted = withEmbeddedCa(kubeconfig, next).replace(
    /client-(certificate|key)-data: *\S+/g,
    `client-$1: ${KUBELET_CERTIFICATE}`,
  );
  return { files: [...files, ...(wanted === kubeconfig ? [] : [sharedFile(KUBELET_CONF, wanted)])], links };
}

const targetOf = (link: string, { id }: Rotation): string => link.replace("current", id);

/** Call once every API server has its new certificate. Returns whether the kubelet has restarted. */
export async function reissueKubeletCertificates(
  node: NodeHost,
  rotation: Rotation,
  validityMs: number,
): Promise<boolean> {
  const { files, links } = await kubeletFilesFor(node, rotation, validityMs);
  if (files.length === 0) return false;
  node.remote.task.hasChanged = true;
  await transact(node.remote, "reissue the kubelet's certificates", [
    { files, alters: links, apply: lines(links.map((link) => sh`ln -sfT ${targetOf(link, rotation)} ${link}`)) },
    kubeletRestart(node.remote),
  ]);
  return true;
}
