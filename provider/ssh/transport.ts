// How scripts reach hosts. Everything above this interface runs the same against SSH and against a test's fake.
import type { Ssh } from "../config/schema/ssh";
import { HostError, TransientError } from "../errors";
import type { Script } from "../scripts/script";

export interface Target {
  address: string;
  ssh: Ssh;
  /** Fingerprints from first contact, by "host:port". A bastion's own `hostKey` outranks its entry. */
  bastionKeys?: Record<string, string>;
  isBastion?: boolean;
}

export class LoginRefusedError extends HostError {}

/** It says nothing about the machine behind the bastion, which must not be taken for dead. */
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
  /** Takes the host's lock unless this session has it. False if another run, or a job that one left, has it. */
  takeLock(): Promise<boolean>;
}

export interface HostKeys {
  hostKey: string;
  bastionKeys: Target["bastionKeys"];
}

/** The way to one host, which all resources of a run share. */
export interface HostLink {
  /** Tries once to log in, unless a session is open. `where` names the host in errors. */
  open(where: string): Promise<Session>;
  /** Follows `open`. Returns the keys that were seen, and makes this link the one for targets that expect them. */
  pinKeys(): HostKeys;
  /** Counts a user of the host's lock until the result is called. The lock is let go when it has no user. */
  useLock(): () => void;
}

export interface Transport {
  /** Equal targets get the same link. */
  linkTo(target: Target): HostLink;
  close(): Promise<void>;
}
