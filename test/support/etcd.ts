import { copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { imageTagsOf } from "../../provider/config/image-tags";
import { buildEtcd } from "../lab/build/upstream";
import { bash } from "../lab/exec";
import { IS_CURRENT, KUBERNETES } from "../lab/releases";
import { runBesideServices, SERVICES_DIR, startService } from "../lab/services";
import { SERVICES_ADDRESS } from "../lab/settings";
import { eventually } from "../lab/wait";
import { NEW_CERTIFICATE } from "./certificates";

/** An etcd beside the lab's services, under `signer` or else a CA of its own. */
export async function startEtcd(signer?: { certificate: string; key: string }) {
  const dir = join(SERVICES_DIR, "etcd");
  const url = `https://${SERVICES_ADDRESS}:2379`;
  mkdirSync(dir);
  await bash(
    `cd "$1"; ${NEW_CERTIFICATE}
    if [[ $2 ]]; then echo "$2" >ca.crt; echo "$3" >ca.key; else new ca; fi
    for name in server client; do new $name -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:${SERVICES_ADDRESS}; done`,
    ...[dir, signer?.certificate ?? "", signer?.key ?? ""],
  );
  const tls =
    "--cert-file /srv/etcd/server.crt --key-file /srv/etcd/server.key --trusted-ca-file /srv/etcd/ca.crt --client-cert-auth";
  if (IS_CURRENT) copyFileSync(join(await buildEtcd(imageTagsOf(KUBERNETES).etcd), "etcd"), join(dir, "etcd"));
  await startService(
    `${IS_CURRENT ? "/srv/etcd/etcd" : "etcd"} --data-dir /srv/etcd/data --listen-client-urls ${url} --advertise-client-urls ${url} ${tls}`,
  );
  const etcdctl = (args: string) =>
    runBesideServices(
      `cd /srv/etcd; etcdctl --endpoints ${url} --cacert ca.crt --cert client.crt --key client.key ${args}`,
    );
  await eventually("etcd", () => etcdctl("endpoint status"));
  const read = (file: string) => readFileSync(join(dir, file), "utf8");
  return {
    access: { endpoints: [url], caCert: read("ca.crt"), clientCert: read("client.crt"), clientKey: read("client.key") },
    keys: async (prefix: string) => (await etcdctl(`get --prefix --keys-only ${prefix}`)).split("\n").filter(Boolean),
  };
}
