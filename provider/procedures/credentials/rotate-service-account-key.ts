// Replaces the key of service account tokens: accept both, sign with the new, give every pod a new token, and drop the old.
import { Api } from "../../clients/kubernetes";
import { awaitControllers } from "../../clients/liveness";
import type { ControlPlaneMember } from "../../clients/node-context";
import { keyLike, publicKeyOf } from "../../clients/x509";
import { sharedFile } from "../../components/credential-record";
import { milliseconds } from "../../config/values/duration";
import { RERUN } from "../../errors";
import { secretSchema } from "../../plan/objects";
import { acceptedAt, hasReached, keyIdOf, podOf, signerOf } from "../../plan/rotation";
import type { NodeHost } from "../../runtime/access";
import { type AcrossNodes, countedOperation, operation } from "../../runtime/operation";
import { nonEmptyLines } from "../../runtime/reads";
import { transact } from "../../runtime/transaction";
import { pollUntil } from "../../runtime/waiting";
import { sh, using } from "../../scripts/script";
import type { Replacement, Rotation, Stage } from "../../stored/credentials";
import { PKI_DIR } from "../../stored/paths";
import { awaitReport, kubeletRestart, rollNodes } from "../roll-nodes";
import { checkAreKubeadms, type Rotating, stageOnControlPlanes, stopsEarly } from "./staged-rotation";

const [PUBLIC_KEY, PRIVATE_KEY] = [`${PKI_DIR}/sa.pub`, `${PKI_DIR}/sa.key`];
/** Kubernetes' client libraries read their token again within a minute. */
const REREAD_MS = 70_000;
const TOKEN_SECRETS = { fieldSelector: "type=kubernetes.io/service-account-token" };

export async function makeServiceAccountKey(node: ControlPlaneMember, id: string): Promise<Rotation> {
  const flags = { "service-account-key-file": PUBLIC_KEY, "service-account-signing-key-file": PRIVATE_KEY };
  await checkAreKubeadms(node, "serviceAccountKey", flags, [PUBLIC_KEY, PRIVATE_KEY]);
  const former = await node.remote.run("read the service account key", sh`cat ${PKI_DIR}/sa.pub`);
  const key = node.remote.task.run.secrets.hide(await keyLike(former));
  return { id, stage: "trust", replacements: { sa: { former, next: publicKeyOf(key), key } } };
}

const keyOf = ({ replacements }: Rotation): Replacement => replacements.sa!;
const isOld = (token: string, rotation: Rotation): boolean => signerOf(token) !== keyIdOf(keyOf(rotation).next);

const stage = (name: Stage, purpose: string): AcrossNodes<Rotating, ControlPlaneMember> =>
  stageOnControlPlanes(name, (_node, rotation) => ({
    purpose,
    files: [
      sharedFile(PUBLIC_KEY, acceptedAt(keyOf(rotation), name)),
      ...(name === "reissue" ? [sharedFile(PRIVATE_KEY, keyOf(rotation).key)] : []),
    ],
    // The controller manager signs tokens for Secrets, and keeps tokens of its own.
    restarts: name === "trust" ? ["apiServer"] : ["apiServer", "controllerManager"],
  }));

/** As "namespace/name". With a `rotation`, only those that it has yet to renew. */
export async function tokenSecrets({ api, rotation }: { api: Api; rotation?: Rotation }): Promise<string[]> {
  const secrets = await api.list("/api/v1/secrets", secretSchema, TOKEN_SECRETS);
  return secrets
    .filter(({ data }) => data?.token && (!rotation || isOld(Buffer.from(data.token, "base64").toString(), rotation)))
    .map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
}

async function nameTokenSecrets(rotating: Rotating): Promise<void> {
  const { api } = rotating;
  const names = await tokenSecrets(rotating);
  if (names.length > 0)
    await api.task.warn(
      `${api.controlPlanes.label}: dropping the old key voids the tokens in these Secrets, which then get new ones: ${names.join(", ")}.`,
    );
}

/** The controller manager fills in a token that is missing. */
async function renewTokenSecrets(rotating: Rotating): Promise<void> {
  const { api } = rotating;
  const names = await tokenSecrets(rotating);
  if (names.length > 0) await awaitControllers(api);
  for (const name of names)
    await api.request({
      method: "PATCH",
      path: `/api/v1/namespaces/${name.replace("/", "/secrets/")}`,
      body: { data: { token: null } },
      expects: [404, 422],
    });
}

/** Prints each projected token's path, and the token without its signature. */
const printTokens = using(
  "folders",
  sh`find "$(kubelet_root)"/pods/*/volumes/kubernetes.io~projected -type f -size -16k -exec grep -HoE '^eyJ[A-Za-z0-9_-]+[.][A-Za-z0-9_-]+' {} + 2>/dev/null || true`,
);

async function podsWithOldTokens({ remote }: NodeHost, rotation: Rotation): Promise<string[]> {
  const printed = nonEmptyLines(await remote.run("look at its pods' tokens", printTokens));
  return printed.flatMap((line) => {
    const token = line.slice(line.lastIndexOf(":") + 1);
    const pod = podOf(token);
    return pod && line.includes(pod.uid) && isOld(token, rotation) ? pod.name : [];
  });
}

/** A kubelet that starts asks for every pod's token again. Otherwise that would take most of an hour. */
async function renewPodTokens(node: NodeHost, { api, rotation }: Rotating): Promise<void> {
  const { remote } = node;
  if ((await podsWithOldTokens(node, rotation)).length === 0) return;
  await transact(remote, "restart kubelet, for new tokens", [kubeletRestart(remote)]);
  await awaitReport(api, node);
  const remaining = async (): Promise<string | undefined> =>
    (await podsWithOldTokens(node, rotation)).join(", ") || undefined;
  const pods = await pollUntil(api.task, milliseconds(api.task.timeouts.retry), remaining, 1000);
  if (pods)
    throw remote.error(
      "has pods whose tokens were not renewed",
      pods,
      `The old key is still accepted. Delete those pods, ${RERUN}`,
    );
}

const DROP = operation<Rotating>()
  .phase("renew the tokens in Secrets", renewTokenSecrets)
  .phase("renew the tokens in pods", (rotating) => rollNodes(rotating, (node) => renewPodTokens(node, rotating)))
  .phaseIf(
    ({ rotation }) => !hasReached(rotation, "drop"),
    "let pods read them",
    async ({ api }) => {
      await api.task.report(`${api.controlPlanes.label}: wait for pods to read their new tokens`);
      await api.task.run.sleep(REREAD_MS);
    },
  )
  .rolling("drop the old key", stage("drop", "drop the old service account key"));

export const ROTATE_SERVICE_ACCOUNT_KEY = countedOperation<Rotating>()
  .phase("name the long-lived tokens that will be void", nameTokenSecrets)
  .rolling("accept both keys", stage("trust", "accept the new service account key"))
  .rolling("sign with the new key", stage("reissue", "sign with the new service account key"))
  .includeIf((rotating) => !stopsEarly(rotating), DROP);
