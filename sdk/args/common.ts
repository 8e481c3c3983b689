import type { Input } from "@pulumi/pulumi";

/** A number and a unit (`ms`, `s`, `m`, `h`, `d`), or several: `"90s"`, `"1h30m"`. */
export type Duration = string;

/**
 * A map whose keys are plain strings, not Outputs. `null` removes a key that is inherited from a class, the cluster or
 * a pool.
 */
export type Dict<T> = Record<string, Input<T> | null>;

/** Command-line flags: `["--a=1", "--a=2"]`, or the same as `{ a: ["1", "2"] }`. */
export type Flags = Input<string>[] | Dict<string | Input<string>[]>;

/** A secret's text, or the environment variable that holds it. A variable is read at each operation, and never stored. */
export type Credential = string | { env: Input<string> };

/** How to log in to a machine. A change is used from the next operation on, and restarts nothing. */
export interface Ssh {
  /**
   * The user to log in as. Any user but root needs `sudo`.
   * @defaultValue `"root"`
   */
  user?: Input<string> | null;
  /**
   * The SSH port.
   * @defaultValue `22`
   */
  port?: Input<number> | null;
  /**
   * Whether to use the agent at `SSH_AUTH_SOCK`, or the path of another agent's socket.
   * @defaultValue `true` unless `privateKey` or `password` is set
   */
  agent?: Input<boolean | string> | null;
  /** The text of a private key in OpenSSH, PKCS#1 or PKCS#8 form, which is always secret in state. Unset by default. */
  privateKey?: Input<Credential> | null;
  /**
   * The text of an OpenSSH user certificate (a `-cert.pub` file) for `privateKey`, or for a key of the agent. Give a
   * short-lived one as `{ env }`. Unset by default: certificates that the agent has are offered anyway.
   */
  certificate?: Input<Credential> | null;
  /**
   * A shell command that carries the connection, as OpenSSH's ProxyCommand does. `%h`, `%p` and `%r` stand for the host,
   * the port and the user. It runs where Pulumi does, and cannot be combined with `bastion`. None by default.
   */
  proxyCommand?: Input<string> | null;
  /**
   * An OpenSSH configuration file, or `true` for `~/.ssh/config` and then `/etc/ssh/ssh_config`. It supplies
   * whatever the program does not set: the
   * address, user, port, keys, certificates, agent, jump hosts, proxy command and known hosts. It is read at each
   * login, with `ssh -G`.
   * @defaultValue `false`
   */
  configFile?: Input<string | boolean> | null;
  /** Decrypts `privateKey`. Always secret in state. Unset by default. */
  passphrase?: Input<Credential> | null;
  /** Logs in with a password. Always secret in state. Unset by default. */
  password?: Input<Credential> | null;
  /** Given to `sudo` when it asks. Always secret in state. Unset by default. */
  sudoPassword?: Input<Credential> | null;
  /**
   * A jump host to connect through, which may have a bastion of its own. Unless the bastion sets them, it uses this
   * `user`, and this key or agent if it has no key, password or agent of its own. A bastion with a different `host`
   * replaces an inherited bastion instead of merging with it. None by default.
   */
  bastion?: Input<Ssh & { host: Input<string> }> | null;
  /**
   * The machine's public key (`"ssh-ed25519 AAAA…"`) or its `"SHA256:…"` fingerprint. Set it to accept a changed key.
   * @defaultValue The key seen at first contact, which is then pinned
   */
  hostKey?: Input<string> | null;
}

/** A count, or a share of the nodes, which rounds down. */
export type Budget = number | `${number}%`;
