// The bootstrap token and certificate key for `kubeadm join`. Both are short-lived, and neither enters Pulumi's state.
import { randomBytes, randomInt } from "node:crypto";
import { clusterConfiguration, localConfiguration, TOKEN_LIFETIME_MINUTES } from "../config/render/kubeadm";
import type { KubeadmSettings } from "../config/resource-inputs";
import type { NodeHost } from "../runtime/access";
import { perRun, type Run } from "../runtime/run";
import { kubeadmWith } from "./kubeadm";
import type { Api } from "./kubernetes";

const SECRETS = "/api/v1/namespaces/kube-system/secrets";
const REUSE_MS = 5 * 60_000;
const ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789";

const randomWord = (length: number): string =>
  Array.from({ length }, () => ALPHABET[randomInt(ALPHABET.length)]).join("");
function newTokenParts({ secrets }: Run): [id: string, secret: string] {
  return [randomWord(6), secrets.hide(randomWord(16))];
}

export const newToken = (run: Run): string => newTokenParts(run).join(".");

async function issueToken(api: Api): Promise<string> {
  const [id, secret] = newTokenParts(api.task.run);
  const { date } = await api.request({ method: "GET", path: "/version" });
  await api.create(SECRETS, {
    metadata: { name: `bootstrap-token-${id}` },
    type: "bootstrap.kubernetes.io/token",
    stringData: {
      "token-id": id,
      "token-secret": secret,
      expiration: new Date(date.getTime() + TOKEN_LIFETIME_MINUTES * 60_000).toISOString(),
      "usage-bootstrap-authentication": "true",
      "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
    },
  });
  return `${id}.${secret}`;
}

/** By cluster id. */
const issuedTokens = perRun(() => new Map<string, { issuedAt: number; token: Promise<string> }>());

/** Nodes that join at about the same time share one bootstrap token. */
export function joinToken(api: Api, clusterId: string): Promise<string> {
  const { run } = api.task;
  const tokens = issuedTokens(run);
  const known = tokens.get(clusterId);
  if (known && run.now() - known.issuedAt < REUSE_MS) return known.token;
  const token = issueToken(api);
  tokens.set(clusterId, { issuedAt: run.now(), token });
  token.catch(() => tokens.delete(clusterId));
  return token;
}

/** The CA keys are in the cluster, encrypted with a key of our own, only while `join` runs. */
export async function withSharedCertificates(
  api: Api,
  { remote, machine }: NodeHost,
  settings: KubeadmSettings,
  join: (certificateKey: string) => Promise<void>,
): Promise<void> {
  const certificateKey = api.task.run.secrets.hide(randomBytes(32).toString("hex"));
  const documents = [{ ...localConfiguration(machine.identity), certificateKey }, clusterConfiguration(settings)];
  await remote.run(
    "share the cluster's certificates",
    kubeadmWith(documents, "init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print"),
  );
  // If the delete fails, the Secret expires by itself in two hours.
  await join(certificateKey).finally(() => api.delete(`${SECRETS}/kubeadm-certs`).catch(() => undefined));
}
