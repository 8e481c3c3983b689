// The Transport that users' hosts are reached by: a pool of SSH connections.
import { entryOf, isBag, omit } from "../config/values/objects";
import type { Secrets } from "../redaction";
import { Connection, type ConnectionPool } from "./connection";
import { Logins } from "./credentials";
import type { Target, Transport } from "./transport";

const keyOf = (target: Target): string =>
  JSON.stringify(omit(target, ["bastionKeys"]), (_, value: unknown) =>
    isBag(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value,
  );

export class SshTransport implements Transport, ConnectionPool {
  readonly logins: Logins;
  private readonly connections = new Map<string, Connection>();

  constructor(secrets: Secrets) {
    this.logins = new Logins(secrets);
  }

  linkTo(target: Target): Connection {
    return entryOf(this.connections, keyOf(target), () => new Connection(target, this));
  }

  pin(target: Target, hostKey: string, connection: Connection): void {
    if (target.ssh.hostKey) return;
    this.connections.delete(keyOf(target));
    entryOf(this.connections, keyOf({ ...target, ssh: { ...target.ssh, hostKey } }), () => connection);
  }

  async close(): Promise<void> {
    await Promise.all([...this.connections.values()].map((connection) => connection.close()));
    this.connections.clear();
  }
}
