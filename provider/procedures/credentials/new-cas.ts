// Makes a rotation's CAs, and gives each stage's files to a control plane.
import { X509Certificate } from "node:crypto";
import { kubeadmWith } from "../../clients/kubeadm";
import type { ControlPlaneMember } from "../../clients/node-context";
import { caCertificate, keyLike, type KeyPair, maySignCas } from "../../clients/x509";
import { renewedCertificates } from "../../components/certificate-renewal";
import { sharedFile } from "../../components/credential-record";
import { clusterConfiguration, localConfiguration } from "../../config/render/kubeadm";
import { apiServerUrl } from "../../config/values/addresses";
import { POD_COMPONENTS } from "../../config/values/components";
import { certificatesIn } from "../../config/values/credentials";
import { milliseconds } from "../../config/values/duration";
import { HostError } from "../../errors";
import { hasExpired } from "../../plan/certificates";
import { subjectOfCa } from "../../plan/cluster-id";
import { acceptedAt } from "../../plan/rotation";
import { onEach, together } from "../../runtime/concurrency";
import { readIfExists } from "../../runtime/reads";
import { Remote } from "../../runtime/remote";
import type { Part } from "../../runtime/transaction";
import type { HostFile } from "../../scripts/files";
import { CURL, lines, sh, stretched } from "../../scripts/script";
import {
  CROSS_SIGNED_FILE,
  type Replacement,
  type Rotation,
  SIGNING_CA_FILE,
  type Stage,
} from "../../stored/credentials";
import { CA_FILE, CONTROL_PLANE_KUBECONFIGS, PKI_DIR, RUN_DIR } from "../../stored/paths";
import type { ControlPlaneChange } from "../control-plane-change";
import { chainFrom, splitChain } from "./authority";
import { checkAreKubeadms } from "./staged-rotation";

const COMMON_NAMES: Record<string, string> = {
  ca: "kubernetes",
  "front-proxy-ca": "front-proxy-ca",
  "etcd/ca": "etcd-ca",
};
/** The API server watches its certificate's files, and also polls them every minute. */
const RELOAD_SECONDS = 70;

async function readCa(remote: Remote, name: string): Promise<KeyPair> {
  const [text = "", key] = await together(
    readIfExists(remote, `${PKI_DIR}/${name}.crt`),
    readIfExists(remote, `${PKI_DIR}/${name}.key`),
  );
  const [certificate, ...others] = certificatesIn(text);
  const refuse = (because: string): HostError =>
    remote.error(
      "cannot take rotate.ca",
      because,
      "Nothing was changed. Remove the value, and replace the CA through whoever issued it.",
    );
  if (!certificate || !key) throw refuse(`it lacks ${PKI_DIR}/${name}.${certificate ? "key" : "crt"}`);
  if (others.length > 0) throw refuse(`${PKI_DIR}/${name}.crt holds several certificates`);
  if (name === "ca" && !maySignCas(certificate))
    throw refuse("its CA may not sign another, which running pods would need");
  return { certificate, key: remote.task.run.secrets.hide(key) };
}

/** An etcd that the user runs must go on accepting the API servers, so its CA stays. */
export async function makeCas(node: ControlPlaneMember, id: string): Promise<Rotation> {
  const { remote, cluster, clusterId } = node;
  const keepsEtcdCa = !!cluster.etcd.external || !!cluster.etcd.resourceServers?.length;
  if (keepsEtcdCa)
    await remote.task.warn("rotate.ca leaves etcd's CA as it is, since an etcd of your own depends on it.");
  const names = Object.keys(COMMON_NAMES).filter((name) => name !== "etcd/ca" || !keepsEtcdCa);
  await checkAreKubeadms(
    node,
    "ca",
    { "client-ca-file": CA_FILE, "tls-cert-file": `${PKI_DIR}/apiserver.crt` },
    [...names, ...renewedCertificates(cluster)].flatMap((name) => [`${PKI_DIR}/${name}.crt`, `${PKI_DIR}/${name}.key`]),
  );
  const validityMs = milliseconds(cluster.certificates.caValidity);
  const earlier = certificatesIn(splitChain(await readIfExists(remote, CROSS_SIGNED_FILE)).ofRotations);
  let crossSigned = "";
  const entries = await onEach(names, async (name): Promise<[string, Replacement]> => {
    const former = await readCa(remote, name);
    const key = remote.task.run.secrets.hide(await keyLike(former.certificate));
    const subject = subjectOfCa(`${COMMON_NAMES[name]} ${new Date(remote.task.run.now()).toISOString()}`, clusterId);
    if (name === "ca") crossSigned = await caCertificate(subject, key, validityMs, former);
    return [name, { former: former.certificate, next: await caCertificate(subject, key, validityMs), key }];
  });
  const unexpired = earlier.filter((pem) => !hasExpired(new X509Certificate(pem).validTo));
  const replacements = Object.fromEntries(entries);
  return {
    id,
    stage: "trust",
    replacements,
    crossSigned:
      (await chainFrom(remote, cluster.certificates.authority, replacements.ca!.next)) +
      crossSigned +
      unexpired.map((pem) => `${pem}\n`).join(""),
  };
}

export const clusterCaOf = ({ replacements }: Rotation): Replacement => replacements.ca!;

const bundlesAt = ({ replacements }: Rotation, stage: Stage): HostFile[] =>
  Object.entries(replacements).map(([name, one]) => sharedFile(`${PKI_DIR}/${name}.crt`, acceptedAt(one, stage)));

const embedCas = sh`for file in ${CONTROL_PLANE_KUBECONFIGS}; do
    [ ! -e "$file" ] || sed -i -E "s#(certificate-authority-data: *).*#\1$(base64 -w 0 ${CA_FILE})#" "$file"
  done`;

type Change = Omit<ControlPlaneChange, "record">;

/** etcd and the API server's own clients read their CAs only as they start. */
export const trustNewCas = (_node: ControlPlaneMember, rotation: Rotation): Change => ({
  purpose: "trust the new CAs",
  files: [...bundlesAt(rotation, "trust"), sharedFile(SIGNING_CA_FILE, `${clusterCaOf(rotation).former}\n`)],
  restarts: ["etcd", "apiServer", "controllerManager"],
});

/**
 * etcd and the API server load new certificates as they run. Those are made in a copy of the folder, so that the API
 * server never presents one without its chain.
 */
export function reissuedFiles(
  { machine, cluster }: ControlPlaneMember,
  rotation: Rotation,
  stage: Stage,
): Required<Pick<Part, "files" | "alters" | "apply">> {
  const copy = `${RUN_DIR}/reissued`;
  const leaves = renewedCertificates(cluster).flatMap((name) => [`${name}.key`, `${name}.crt`]);
  const documents = [localConfiguration(machine.identity), { ...clusterConfiguration(cluster), certificatesDir: copy }];
  return {
    files: [
      ...bundlesAt(rotation, stage),
      ...Object.entries(rotation.replacements).map(([name, { key }]) => sharedFile(`${PKI_DIR}/${name}.key`, key)),
      sharedFile(CROSS_SIGNED_FILE, rotation.crossSigned ?? ""),
    ],
    alters: [...leaves.map((name) => `${PKI_DIR}/${name}`), ...CONTROL_PLANE_KUBECONFIGS],
    apply: sh`(trap ${sh`rm -rf ${copy}`.text} EXIT; rm -rf ${copy}; cp -aL ${PKI_DIR} ${copy}
      ${kubeadmWith(documents, "certs", "renew", "all")}
      cat ${CROSS_SIGNED_FILE} >>${copy}/apiserver.crt
      for name in ${leaves}; do cp -a ${copy}/"$name" ${PKI_DIR}/"$name.new"; done
      for name in ${leaves}; do mv -f ${PKI_DIR}/"$name.new" ${PKI_DIR}/"$name"; done)
      ${embedCas}`,
  };
}

export function reissueCertificates(node: ControlPlaneMember, rotation: Rotation): Change {
  const { machine } = node;
  const { files, alters, apply } = reissuedFiles(node, rotation, "reissue");
  const isServed = sh`${CURL} -m 2 -o /dev/null --cacert ${SIGNING_CA_FILE} ${apiServerUrl(machine.identity)} 2>/dev/null`;
  return {
    purpose: "reissue its certificates",
    files: [...files, sharedFile(SIGNING_CA_FILE, clusterCaOf(rotation).next)],
    alters,
    apply: sh`${apply}
      deadline=$(($(date +%s) + ${stretched(RELOAD_SECONDS)}))
      until ${isServed}; do
        [ "$(date +%s)" -lt "$deadline" ] || { echo 'The API server has not loaded its new certificate.'; exit 1; }; sleep 0.5
      done`,
    restarts: ["controllerManager", "scheduler"],
  };
}

export const dropOldCas = (_node: ControlPlaneMember, rotation: Rotation): Change => ({
  purpose: "drop the old CAs",
  files: bundlesAt(rotation, "drop"),
  alters: [...CONTROL_PLANE_KUBECONFIGS, SIGNING_CA_FILE],
  apply: lines([embedCas, sh`rm -f ${SIGNING_CA_FILE}`]),
  restarts: [...POD_COMPONENTS],
});
