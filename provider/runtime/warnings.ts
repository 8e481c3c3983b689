import { perRun, type Run } from "./run";

/** As "<cluster>/<topic>". */
const givenWarnings = perRun(() => new Set<string>());

/** True once a run for each cluster and topic, since hundreds of nodes may share what a warning is about. */
export function isFirstWarning(run: Run, clusterName: string, topic: string): boolean {
  const [given, key] = [givenWarnings(run), `${clusterName}/${topic}`];
  return !given.has(key) && !!given.add(key);
}
