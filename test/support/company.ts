// A company's CAs, and a single sign-on issuer that runs on a lab host.
import { createPublicKey, createSign } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { bash } from "../lab/exec";
import type { LabHost } from "../lab/host";

export interface Issued {
  certificate: string;
  privateKey: string;
}

/** With no `issuer`, the certificate signs itself. */
export async function issue(subject: string, extensions: string[], issuer?: Issued): Promise<Issued> {
  const dir = mkdtempSync(join(tmpdir(), "company-"));
  await bash(
    `cd "$1"; printf %s "$3" >extensions; printf %s "$4" >ca.crt; printf %s "$5" >ca.key
    if [[ -s ca.key ]]; then signer='-CA ca.crt -CAkey ca.key'; else signer='-signkey key'; fi
    openssl req -new -newkey rsa:2048 -nodes -keyout key -subj "$2" -out request
    openssl x509 -req -in request -days 30 -extfile extensions $signer -out crt`,
    dir,
    subject,
    extensions.join("\n"),
    issuer?.certificate ?? "",
    issuer?.privateKey ?? "",
  );
  const issued = {
    certificate: readFileSync(join(dir, "crt"), "utf8"),
    privateKey: readFileSync(join(dir, "key"), "utf8"),
  };
  rmSync(dir, { recursive: true });
  return issued;
}

export const issueCa = (name: string, issuer?: Issued, pathLength?: number) =>
  issue(
    `/O=Example/CN=${name}`,
    [
      `basicConstraints=critical,CA:true${pathLength === undefined ? "" : `,pathlen:${pathLength}`}`,
      "keyUsage=keyCertSign",
    ],
    issuer,
  );

export async function startIssuer(host: LabHost, ca: Issued) {
  const url = `https://${host.address}:8443`;
  const { certificate, privateKey } = await issue("/CN=issuer", [`subjectAltName=IP:${host.address}`], ca);
  const key = { ...createPublicKey(privateKey).export({ format: "jwk" }), kid: "1", alg: "RS256", use: "sig" };
  await host.run("mkdir -p /root/issuer/.well-known");
  await host.write("/root/issuer.pem", certificate + privateKey);
  await host.write("/root/issuer/keys", JSON.stringify({ keys: [key] }));
  await host.write(
    "/root/issuer/.well-known/openid-configuration",
    JSON.stringify({ issuer: url, jwks_uri: `${url}/keys` }),
  );
  await host.run(
    "systemd-run -q -p WorkingDirectory=/root/issuer openssl s_server -quiet -WWW -accept 8443 -cert /root/issuer.pem",
  );
  const encoded = (part: object) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const tokenFor = (claims: object) => {
    const text = `${encoded({ alg: "RS256", kid: "1" })}.${encoded({ iss: url, exp: Math.floor(Date.now() / 1000) + 3600, ...claims })}`;
    return `${text}.${createSign("sha256").update(text).sign(privateKey, "base64url")}`;
  };
  return { url, tokenFor };
}
