// What a machine needs to join. None of it outlives the run by more than minutes, and none enters state.
import { randomBytes, randomInt } from "node:crypto";
import { milliseconds } from "../config/values/duration";
import {
  clusterConfiguration,
  localConfiguration,
  type KubeadmSettings,
  TOKEN_LIFETIME_MINUTES,
} from "../config/render/kubeadm";
import { HostError, RERUN } from "../errors";
import { hide } from "../redaction";
import { pollUntil } from "../runtime/waiting";
import type { Api } from "./kubernetes";
import type { NodeHost } from "./control-planes";
import { kubeadmWith } from "./kubeadm";

const SECRETS = "/api/v1/namespaces/kube-system/secrets";
const REUSE_MS = 5 * 60_000;
const ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789";

const randomWord = (length: number): string =>
  Array.from({ length }, () => ALPHABET[randomInt(ALPHABET.length)]).join("");
export const newToken = (): string => `${randomWord(6)}.${hide(randomWord(16))}`;

async function issueToken(api: Api): Promise<string> {
  const token = newToken();
  const [id, secret] = token.split(".") as [string, string];
  const { date } = await api.request({ method: "GET", path: "/version" });
  await api.create(SECRETS, {
    metadata: { name: `bootstrap-token-${id}` },
    type: "bootstrap.kubernetes.io/token",
    stringData: {
      "token-id": id,
      "token-secret": secret,
      expiration: new Date(date.getTime() + TOKEN_LIFETIME_MINUTES * 60_000).toISOString(),
      "usage-bootstrap-authentication": "true",
      "usage-bootstrap-signing": "true",
      "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
    },
  });
  // kubeadm would find the signature missing, and sleep for 5 s.
  const limit = api.controlPlanes.access.task.timeouts.retry;
  const obstacle = await pollUntil(
    milliseconds(limit),
    async () => {
      const info = await api.get<{ data: Record<string, string> }>(
        "/api/v1/namespaces/kube-public/configmaps/cluster-info",
      );
      return info?.data[`jws-kubeconfig-${id}`] ? undefined : `the controller manager did not sign it within ${limit}`;
    },
    200,
  );
  if (!obstacle) return token;
  throw new HostError(api.controlPlanes.label, {
    problem: "cannot issue a join token",
    because: obstacle,
    next: `Check that kube-controller-manager runs, with its bootstrapsigner controller, ${RERUN}`,
  });
}

const tokens = new Map<string, { issuedAt: number; token: Promise<string> }>();

/** Nodes that join together share one. */
export function joinToken(api: Api, clusterId: string): Promise<string> {
  const known = tokens.get(clusterId);
  if (known && Date.now() - known.issuedAt < REUSE_MS) return known.token;
  const token = issueToken(api);
  tokens.set(clusterId, { issuedAt: Date.now(), token });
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
  const certificateKey = hide(randomBytes(32).toString("hex"));
  const documents = [{ ...localConfiguration(machine.identity), certificateKey }, clusterConfiguration(settings)];
  await remote.run(
    "share the cluster's certificates",
    kubeadmWith(documents, "init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print"),
  );
  // If the API is out of reach, the Secret ends by itself in two hours.
  await join(certificateKey).finally(() => api.delete(`${SECRETS}/kubeadm-certs`).catch(() => undefined));
}
