// `certificates.authority`: a company's CA signs the cluster's, and the API servers present that chain. The cluster goes on trusting
// only its own CA, so nothing else that the company has issued logs in.
import { X509Certificate } from "node:crypto";
import { isMemberOf, probeMembers } from "../../clients/probe-members";
import { authorityProblem, crossSigned, isIssuedBy, issuersOf } from "../../clients/x509";
import { replaceCertificateChain } from "../../components/certificate-chain";
import type { Authority } from "../../config/schema/security";
import { certificatesIn } from "../../config/values/credentials";
import { RERUN } from "../../errors";
import { touches } from "../../plan/changes";
import type { NodeHost } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { readIfExists } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { reveal } from "../../ssh/reveal";
import { CROSS_SIGNED_FILE, END_OF_AUTHORITY, SIGNING_CA_FILE } from "../../stored/credentials";
import { CA_FILE } from "../../stored/paths";
import type { ClusterMembers } from "../participants";
import type { Procedure } from "../procedure";

/** The two parts of CROSS_SIGNED_FILE. */
export function splitChain(text = ""): { ofAuthority: string; ofRotations: string } {
  const end = text.includes(END_OF_AUTHORITY) ? text.indexOf(END_OF_AUTHORITY) + END_OF_AUTHORITY.length : 0;
  return { ofAuthority: text.slice(0, end), ofRotations: text.slice(end) };
}

/** The first part of CROSS_SIGNED_FILE, for `ca`. */
export async function chainFrom(remote: Remote, authority: Authority | undefined, ca: string): Promise<string> {
  if (!authority) return "";
  const key = reveal(remote.task.run.secrets, remote.label, "certificates.authority.privateKey", authority.privateKey)!;
  const problem = authorityProblem({ ...authority, privateKey: key });
  if (problem)
    throw remote.error("cannot have its CA signed", `certificates.authority ${problem}`, `Correct it, ${RERUN}`);
  const issuers = issuersOf(authority);
  const signed = await crossSigned(ca, { certificate: issuers[0]!, key });
  return signed + issuers.map((pem) => `${pem}\n`).join("") + END_OF_AUTHORITY;
}

function isChainOf(text: string, authority: Authority | undefined, ca: string): boolean {
  const [signed, ...issuers] = certificatesIn(text);
  if (!authority || !signed) return !authority && !signed;
  return (
    issuers.join() === issuersOf(authority).join() &&
    isIssuedBy(signed, issuers[0]!) &&
    new X509Certificate(signed).publicKey.equals(new X509Certificate(ca).publicKey)
  );
}

interface Outdated extends NodeHost {
  ca: string;
  ofRotations: string;
}

/** The control planes whose chain is not the program's, and those that cannot be asked. */
async function findOutdated({
  api,
  clusterId,
  cluster,
}: ClusterMembers): Promise<{ outdated: Outdated[]; silent: NodeHost[] }> {
  const { authority } = cluster.certificates;
  const statuses = await probeMembers(api.controlPlanes.access, api.controlPlanes.machines);
  const found = await onEach(statuses.filter(isMemberOf(clusterId)), async ({ remote, machine }) => {
    const { ofAuthority, ofRotations } = splitChain(await readIfExists(remote, CROSS_SIGNED_FILE));
    const ca =
      (authority && ((await readIfExists(remote, SIGNING_CA_FILE)) ?? (await readIfExists(remote, CA_FILE)))) ?? "";
    return isChainOf(ofAuthority, authority, ca) ? [] : [{ remote, machine, ca, ofRotations }];
  });
  return { outdated: found.flat(), silent: statuses.filter(({ failure }) => failure) };
}

const outdatedLine = ({ remote }: NodeHost): string =>
  `${remote.label} has another chain than certificates.authority says`;

/** Returns what is left, on control planes that are paused or down. */
export async function presentAuthority(members: ClusterMembers): Promise<string[]> {
  const { api, cluster } = members;
  const { outdated, silent } = await findOutdated(members);
  const pausedNames = api.task.run.declared.pausedControlPlanes.get(cluster.name) ?? [];
  const paused = outdated.filter(({ machine }) => pausedNames.includes(machine.name));
  for (const { remote, ca, ofRotations } of outdated.filter((one) => !paused.includes(one)))
    await replaceCertificateChain(remote, (await chainFrom(remote, cluster.certificates.authority, ca)) + ofRotations);
  return [...paused, ...silent].map(outdatedLine);
}

export const AUTHORITY: Procedure = {
  id: "authority",
  due: ({ changed, news }, isNeeded) => [
    (touches(changed, "certificates.authority") || isNeeded) &&
      (news.certificates.authority
        ? "have certificates.authority sign the cluster's CA; nothing restarts"
        : "stop presenting the chain of certificates.authority; nothing restarts"),
  ],
  follows: ({ isRestored, ran, cluster }) => !!cluster.certificates.authority && (isRestored || ran.includes("ca")),
  isRevertible: true,
  drift: async (run) => (await findOutdated(run)).outdated.map(outdatedLine),
  run: async (run) => ({ pending: await presentAuthority(run) }),
};
