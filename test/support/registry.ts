import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { bash } from "../lab/exec";
import { runBesideServices, SERVICES_DIR, startService } from "../lab/services";
import { NEW_CERTIFICATE } from "./certificates";

/** The lab's images once more, behind a password and a CA of their own. */
export async function startPrivateRegistry(name: string, password: string) {
  await bash(
    `cd "$1"; ${NEW_CERTIFICATE}
    new ca; new server -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:$2`,
    ...[SERVICES_DIR, name],
  );
  async function setPassword(next: string) {
    writeFileSync(join(SERVICES_DIR, "password"), next);
    await runBesideServices(
      `perl -ne 'print "lab:", crypt($_, q($2y$04$abcdefghijklmnopqrstuu))' /srv/password >/srv/logins`,
    );
  }
  await setPassword(password);
  const settings = {
    version: "0.1",
    storage: { filesystem: { rootdirectory: "/registry" } },
    http: { addr: ":5443", tls: { certificate: "/srv/server.crt", key: "/srv/server.key" } },
    auth: { htpasswd: { realm: "lab", path: "/srv/logins" } },
  };
  writeFileSync(join(SERVICES_DIR, "private.yaml"), stringify(settings));
  await startService("docker-registry serve /srv/private.yaml");
  return { url: `https://${name}:5443`, authority: readFileSync(join(SERVICES_DIR, "ca.crt"), "utf8"), setPassword };
}
