// Issues client certificates from the cluster's CA, with `kubeadm kubeconfig user`.
import { X509Certificate } from "node:crypto";
import { parseDocument } from "yaml";
import { z } from "zod";
import { bareConfiguration, localConfiguration } from "../config/render/kubeadm";
import type { ClientCredential } from "../config/render/kubeconfig";
import type { NodeHost } from "../runtime/access";
import { sh } from "../scripts/script";
import { kubeadmWith } from "./kubeadm";

const kubeconfigSchema = z.object({
  clusters: z.tuple([z.object({ cluster: z.object({ "certificate-authority-data": z.string() }) })]),
  users: z.tuple([
    z.object({ user: z.object({ "client-certificate-data": z.string(), "client-key-data": z.string() }) }),
  ]),
});

/** Issues a new certificate, so that the credential does not depend on any machine's admin.conf. */
export async function issueCredential(
  { remote, machine }: NodeHost,
  user: string,
  group: string | undefined,
  validityMs: number,
): Promise<{ credential: ClientCredential; expiresAt: string }> {
  // Without a version, kubeadm would ask the internet for the newest.
  const version = (await remote.run("issue a kubeconfig", sh`kubeadm version -o short`)).trim().slice(1);
  const documents = [localConfiguration(machine.identity), bareConfiguration(version)];
  const flags = ["--client-name", user, ...(group ? ["--org", group] : []), "--validity-period", `${validityMs}ms`];
  const printed = await remote.run("issue a kubeconfig", kubeadmWith(documents, "kubeconfig", "user", ...flags));
  const { data } = kubeconfigSchema.safeParse(parseDocument(printed).toJS());
  if (!data) throw remote.error("cannot issue a kubeconfig", "kubeadm printed something else");
  const { clusters, users } = data;
  const credential = {
    certificateAuthority: clusters[0].cluster["certificate-authority-data"],
    certificate: users[0].user["client-certificate-data"],
    key: remote.task.run.secrets.hide(users[0].user["client-key-data"]),
  };
  return {
    credential,
    expiresAt: new Date(new X509Certificate(Buffer.from(credential.certificate, "base64")).validTo).toISOString(),
  };
}
