// The Transport of a command that only looks, and must answer soon.
import { entryOf } from "../config/values/objects";
import { TransientError } from "../errors";
import type { HostLink, Session, Target, Transport } from "./transport";

/** Takes no host's lock, and so neither waits for a run nor holds one up. A machine that was silent is not dialled again. */
export class OnlookerTransport implements Transport {
  private readonly links = new Map<HostLink, HostLink>();

  constructor(private readonly inner: Transport) {}

  linkTo(target: Target): HostLink {
    const link = this.inner.linkTo(target);
    let silence: TransientError | undefined;
    const open = async (where: string, slowness: number): Promise<Session> => {
      if (silence) throw silence;
      try {
        return { ...(await link.open(where, slowness)), takeLock: () => Promise.resolve(true) };
      } catch (error) {
        if (error instanceof TransientError) silence = error;
        throw error;
      }
    };
    return entryOf(this.links, link, () => ({ open, pinKeys: () => link.pinKeys(), useLock: () => () => undefined }));
  }

  close(): Promise<void> {
    return this.inner.close();
  }
}
