// How scripts reach hosts. Everything above this interface runs the same against SSH and against a test's fake.
import type { HostPort } from "../config/values/addresses";
import type { Duplex } from "node:stream";
import type { Ssh } from "../config/schema/ssh";
import { HostError, TransientError } from "../errors";
import type { Script } from "../scripts/script";

export interface Target {
  address: string;
  ssh: Ssh;
  /** The bastions' fingerprints from first contact, by "host:port". A bastion's own `hostKey` overrides its entry. */
  bastionKeys?: Record<string, string>;
  /** Set on a bastion: 1 for the one next to the machine, 2 for the one before that. */
  hop?: number;
}

/** The factor by which a connection's time limits are stretched. It is that of the most patient task so far. */
export interface Pace {
  slowness: number;
}

export class LoginRefusedError extends HostError {}

/** The bastion does not answer. The machine behind it may be fine, and must not be treated as dead. */
export class BastionSilentError extends TransientError {}

export interface Result {
  code: number;
  stdout: string;
  stderr: string;
}

/** An HTTPS server that a host can reach, and that asks for a client certificate. */
export interface HttpsServer extends HostPort {
  /** Requests share connections only if this is equal too. */
  owner: string;
  /** The CA to trust, and the client's certificate with its key, as PEM. Read again once no connection is left. */
  readCredential(): Promise<{ ca: string; client: string } | undefined>;
}

export interface HttpRequest {
  method: string;
  path: string;
  headers?: Record<string, string>;
  body?: string;
  seconds: number;
  /** For an answer that streams: `onData` is called as each part arrives, until `signal` is aborted. */
  stream?: { onData(): void; signal: AbortSignal };
}

export interface HttpResponse {
  status: number;
  /** By lower-case name. */
  headers: Record<string, string | string[] | undefined>;
  text: string;
}

/** "unavailable": sshd forwards nothing, or the connection failed or broke. curl on the host can say why. */
export type Forwarded = HttpResponse | "timed out" | "unavailable";

/** A login to a host, for as long as it lasts. */
export interface Session {
  /** Runs a script as root. Throws a TransientError if the connection is lost. */
  execute(script: Script): Promise<Result>;
  /** Sends a request from the host, over a forwarded connection that stays open for the next. */
  request(server: HttpsServer, request: HttpRequest): Promise<Forwarded>;
  /** Opens a TCP connection from the host. */
  forward(to: HostPort): Promise<Duplex>;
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
  open(where: string, slowness: number): Promise<Session>;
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
