import { stringify } from "yaml";

/** Base64, as a kubeconfig holds them. */
export interface ClientCredential {
  certificateAuthority: string;
  certificate: string;
  key: string;
}

export function renderKubeconfig(
  name: string,
  server: string,
  proxyUrl: string | undefined,
  credential: ClientCredential,
  userName = "admin",
  /** The name to expect in the server's certificate, if not that in `server`. */
  serverName?: string,
): string {
  const user = `${name}-${userName}`;
  return stringify(
    {
      apiVersion: "v1",
      kind: "Config",
      clusters: [
        {
          name,
          cluster: {
            server,
            "proxy-url": proxyUrl,
            "tls-server-name": serverName,
            "certificate-authority-data": credential.certificateAuthority,
          },
        },
      ],
      users: [
        { name: user, user: { "client-certificate-data": credential.certificate, "client-key-data": credential.key } },
      ],
      contexts: [{ name, context: { cluster: name, user } }],
      "current-context": name,
    },
    { version: "1.1", lineWidth: 0 },
  );
}
