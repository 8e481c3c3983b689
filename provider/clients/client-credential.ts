import { X509Certificate } from "node:crypto";
import { parse } from "yaml";
import { bareConfiguration, localConfiguration } from "../config/render/kubeadm";
import type { ClientCredential } from "../config/render/kubeconfig";
import { hide } from "../redaction";
import { sh } from "../scripts/script";
import type { NodeHost } from "./control-planes";
import { kubeadmWith } from "./kubeadm";

interface Kubeconfig {
  clusters: [{ cluster: Record<string, string> }];
  users: [{ user: Record<string, string> }];
}

/** A certificate of its own, so that it does not depend on any one machine's admin.conf. */
export async function issueCredential(
  { remote, machine }: NodeHost,
  user: string,
  group: string,
  validityMs: number,
): Promise<{ credential: ClientCredential; expiresAt: string }> {
  // Without a version, kubeadm would ask the internet for the newest.
  const version = (await remote.run("issue a kubeconfig", sh`kubeadm version -o short`)).trim().slice(1);
  const documents = [localConfiguration(machine.identity), bareConfiguration(version)];
  const flags = ["--client-name", user, "--org", group, "--validity-period", `${validityMs}ms`];
  const printed = await remote.run("issue a kubeconfig", kubeadmWith(documents, "kubeconfig", "user", ...flags));
  const { clusters, users } = parse(printed) as Kubeconfig;
  const credential = {
    certificateAuthority: clusters[0].cluster["certificate-authority-data"]!,
    certificate: users[0].user["client-certificate-data"]!,
    key: hide(users[0].user["client-key-data"]!),
  };
  return {
    credential,
    expiresAt: new Date(new X509Certificate(Buffer.from(credential.certificate, "base64")).validTo).toISOString(),
  };
}
