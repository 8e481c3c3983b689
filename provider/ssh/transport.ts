// How scripts reach hosts. Everything above this interface runs the same against SSH and against a test's fake.
import type { Ssh } from "../config/schema/ssh";
import { HostError, TransientError } from "../errors";
import type { Script } from "../scripts/script";

export interface Target {
  address: string;
  ssh: Ssh;
  /** The bastions' fingerprints from first contact, by "host:port". A bastion's own `hostKey` overrides its entry. */
  bastionKeys?: Record<string, string>;
  isBastion?: boolean;
}

export class LoginRefusedError extends HostError {}

/** The bastion does not answer. The machine behind it may be fine, and must not be treated as dead. */
export class BastionSilentError extends TransientError {}

export interface Result {
  code: number;
  stdout: string;
  stderr: string;
}

/** A login to a host, for as long as it lasts. */
export interface Session {
  /** Runs a script as root. Throws a TransientError if the connection is lost. */
  execute(script: Script): Promise<Result>;
  /**
   * Takes the host's lock, unless this session holds it already. Returns false if another run holds the lock, or has
   * left a job running.
   */
  takeLock(): Promise<boolean>;
}

export interface HostKeys {
  hostKey: string;
  bastionKeys: Target["bastionKeys"];
}

/** The connection to one host, which all resources of a run share. */
export interface HostLink {
  /** Tries once to log in, unless a session is open. `where` names the host in errors. */
  open(where: string): Promise<Session>;
  /**
   * Call this after `open`. Returns the host keys that were seen; later targets that expect those keys reuse this link.
   */
  pinKeys(): HostKeys;
  /**
   * Registers a user of the host's lock, until the returned function is called. The lock is released when it has no
   * users.
   */
  useLock(): () => void;
}

export interface Transport {
  /** Equal targets get the same link. */
  linkTo(target: Target): HostLink;
  close(): Promise<void>;
}
