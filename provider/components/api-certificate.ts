// The names in an API server's certificate. The server reloads the files by itself, so nothing restarts.
import { X509Certificate } from "node:crypto";
import { z } from "zod";
import { kubeadmWith } from "../clients/kubeadm";
import {
  certificateNames,
  clusterConfiguration,
  localConfiguration,
  standardCertificateNames,
} from "../config/render/kubeadm";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { apiServerUrl } from "../config/values/addresses";
import { valueAt } from "../config/values/objects";
import { nameDifferences } from "../plan/certificates";
import { caHash } from "../plan/cluster-id";
import type { NodeHost } from "../runtime/access";
import { readJsonFile } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { pollUntil } from "../runtime/waiting";
import { CURL, sh, stretched } from "../scripts/script";
import { endpointMoveSchema } from "../stored/endpoint-move";
import { ENDPOINT_MOVE_FILE, PKI_DIR, RUN_DIR } from "../stored/paths";
import type { Inheritance } from "../stored/pod-record";
import { readPods } from "./static-pod-rendering";

const WORK_DIR = `${RUN_DIR}/certificate`;
/** The API server watches its certificate files, and also polls them every minute. */
const RELOAD_MS = 70_000;

export const servedCertificate = async (remote: Remote): Promise<X509Certificate> =>
  new X509Certificate(await remote.run("read the API server's certificate", sh`cat ${PKI_DIR}/apiserver.crt`));

export const namesIn = ({ subjectAltName }: X509Certificate): string[] =>
  subjectAltName!.split(", ").map((entry) => entry.slice(entry.indexOf(":") + 1));

type Certified = NodeHost & { cluster: ClusterForControlPlane };

/** An adopted API server keeps the names that it had, and the node's `host` is not added to them. */
function wantedNames({ cluster, machine }: Certified, inherited?: Inheritance): string[] {
  const ofCluster = z.array(z.string()).parse(valueAt(inherited?.configuration, ["apiServer", "certSANs"]) ?? []);
  if (inherited?.names) return [...certificateNames(cluster), ...inherited.names];
  return [...certificateNames(cluster, machine.address), ...ofCluster];
}

async function pinOf(remote: Remote): Promise<string> {
  const hash = caHash((await servedCertificate(remote)).toString());
  return `sha256//${Buffer.from(hash.slice("sha256:".length), "hex").toString("base64")}`;
}

/** kubeadm adds its standard names to `names`, the host of `cluster.endpoint` among them. */
export async function reissueApiCertificate(
  { remote, machine }: NodeHost,
  cluster: ClusterForControlPlane,
  names: string[],
): Promise<void> {
  const documents = [
    localConfiguration(machine.identity),
    { ...clusterConfiguration({ ...cluster, certSANs: names }), certificatesDir: WORK_DIR },
  ];
  await remote.run(
    "reissue the API server's certificate",
    sh`umask 077; rm -rf ${WORK_DIR}; mkdir -p ${WORK_DIR}; ln -s ${PKI_DIR}/ca.crt ${PKI_DIR}/ca.key ${WORK_DIR}
      ${kubeadmWith(documents, "init", "phase", "certs", "apiserver")}
      cd ${PKI_DIR}; cp ${WORK_DIR}/apiserver.key .apiserver.key; cp ${WORK_DIR}/apiserver.crt .apiserver.crt
      chmod 644 .apiserver.crt; sync .apiserver.key .apiserver.crt
      mv -f .apiserver.key apiserver.key; mv -f .apiserver.crt apiserver.crt; rm -rf ${WORK_DIR}`,
  );
  const served = sh`${CURL} -k -m ${stretched(2)} -o /dev/null --pinnedpubkey ${await pinOf(remote)} ${apiServerUrl(machine.identity)}`;
  const obstacle = await pollUntil(remote.task, RELOAD_MS * remote.task.slowness, async () =>
    (await remote.test(served)) ? undefined : "it has not loaded the new one",
  );
  if (obstacle) throw remote.error("cannot reissue the API server's certificate", obstacle);
}

/** While the endpoint moves, the earlier endpoints stay in the certificate, unless `dropsFormer` is set. */
export function certifyNames(context: Certified, { dropsFormer = false } = {}): Step {
  const { remote, cluster, machine } = context;
  let wanted: string[];
  return {
    name: "reissue the API server's certificate",
    async observe() {
      const [certificate, { record }, move] = await Promise.all([
        servedCertificate(remote),
        readPods(remote),
        dropsFormer ? undefined : readJsonFile(remote, ENDPOINT_MOVE_FILE, endpointMoveSchema),
      ]);
      wanted = [...wantedNames(context, record?.inherited), ...(move?.former ?? []).map(({ host }) => host)];
      return nameDifferences(namesIn(certificate), wanted, standardCertificateNames(cluster, machine.identity));
    },
    apply: () => reissueApiCertificate(context, cluster, wanted),
  };
}
