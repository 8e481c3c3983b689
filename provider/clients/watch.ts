// Wakes a wait as soon as Kubernetes objects change. The wait still decides from a read of its own, so a watch that
// breaks, or that sshd does not forward, only turns it back into a poll.
import type { Pause } from "../runtime/waiting";
import { requestFromApiServer } from "./api-request";
import type { Api } from "./kubernetes";

/** A busy collection causes no more reads than this allows. */
const SHORTEST_PAUSE_MS = 100;
/** A wait reads this often even if nothing changes, which is also when it notices its deadline. */
const LONGEST_PAUSE_MS = 2000;
const POLL_MS = 500;
const WATCH_SECONDS = 3600;

/** A collection's path, and the selectors that narrow it. */
export type Watched = [path: string, selectors?: Record<string, string>];

export const watchedNode = (name: string): Watched => ["/api/v1/nodes", { fieldSelector: `metadata.name=${name}` }];

/** Calls `wait` with a pause that ends when an object of `watched` changes. The watches start at the first pause. */
export async function watching<T>(api: Api, watched: Watched[], wait: (pause: Pause) => Promise<T>): Promise<T> {
  const { run } = api.task;
  const ended = new AbortController();
  let state: "idle" | "quiet" | "changed" | "broken" = "idle";
  let wake: (() => void) | undefined;
  const become = (next: typeof state): void => {
    if (state !== "broken") state = next;
    if (next !== "quiet") wake?.();
  };
  const watch = ([collection, selectors]: Watched): void => {
    const path = `${collection}?${new URLSearchParams({ ...selectors, watch: "1" }).toString()}`;
    const stream = { onData: () => become("changed"), signal: ended.signal };
    const request = { method: "GET", path, seconds: WATCH_SECONDS, stream };
    const onEnd = (): void => become("broken");
    api.controlPlanes.round("watch the API", (host) => requestFromApiServer(host, request)).then(onEnd, onEnd);
  };
  const pause = async (): Promise<void> => {
    if (state === "idle") {
      become("quiet");
      // A watch begins with the objects as they are, so it misses no change since the first read.
      watched.forEach(watch);
    }
    await run.sleep(state === "broken" ? POLL_MS : SHORTEST_PAUSE_MS);
    if (state === "quiet") await run.within(LONGEST_PAUSE_MS, () => new Promise<void>((resolve) => (wake = resolve)));
    become("quiet");
  };
  try {
    return await wait(pause);
  } finally {
    ended.abort();
  }
}
