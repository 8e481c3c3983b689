import { perRun, type Run } from "./run";
import type { Task } from "./task";

/** As "<cluster>/<topic>". */
const givenWarnings = perRun(() => new Set<string>());

/** True once a run for each cluster and topic, since hundreds of nodes may share what a warning is about. */
export function isFirstWarning(run: Run, clusterName: string, topic: string): boolean {
  const [given, key] = [givenWarnings(run), `${clusterName}/${topic}`];
  return !given.has(key) && !!given.add(key);
}

/** For work that would disturb more than the run's preview has named. */
export const warnOfLeftovers = (task: Task, where: string, differences: string[]): Promise<void> =>
  task.warn(
    `${where} differs in more than the preview showed, so this waits: ${differences.slice(0, 5).join("; ")}. Run \`pulumi up\` again. Its preview names what that will disturb.`,
  );
