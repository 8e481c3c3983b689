// The cluster's `window`. An update that it stops keeps its old state, as a failed one does, and the run stays green.
import { entryOf } from "../config/values/objects";
import { hasUnknown } from "../config/values/unknown";
import { describeWindow, isOpen, type MaintenanceWindow } from "../config/values/window";
import { HostError } from "../errors";
import { perRun, Run } from "./run";

/** Ends an update, which a later run takes up again. It is no HostError, so that nothing takes it for a failure. */
export class WindowClosed extends Error {
  /** What the update has learned, and is stored all the same. */
  observed: object = {};

  constructor(readonly window: MaintenanceWindow) {
    super(`This waits for the window, which is open ${describeWindow(window)}.`);
  }
}

interface WindowState {
  window?: MaintenanceWindow;
  /** Once it has been seen closed, it stays so for the run, since later resources count on those that have waited. */
  isClosed?: boolean;
  isLifted?: boolean;
  hasWaitingHost?: boolean;
  /** The Cluster's own edit waits, so its nodes must not take theirs. "midway": some machines have it already. */
  clusterWaits?: "whole" | "midway";
}

const states = perRun(() => new Map<string, WindowState>());

export const windowStateOf = (run: Run, clusterName: string): WindowState =>
  entryOf(states(run), clusterName, () => ({}));

export function declareWindow(run: Run, clusterName: string, window: MaintenanceWindow | undefined): void {
  // The Cluster's check refuses a window that lacks one of its times.
  if (!hasUnknown(window) && window?.from && window.to) windowStateOf(run, clusterName).window = window;
}

/** For a run that creates or restores the cluster. */
export const liftWindow = (run: Run, clusterName: string): void =>
  void (windowStateOf(run, clusterName).isLifted = true);

export function closedWindow(run: Run, clusterName: string): MaintenanceWindow | undefined {
  const state = windowStateOf(run, clusterName);
  if (!state.window || state.isLifted) return undefined;
  state.isClosed ||= !isOpen(state.window, run.now());
  return state.isClosed ? state.window : undefined;
}

export function holdOutsideWindow(run: Run, clusterName: string): void {
  const window = closedWindow(run, clusterName);
  if (window) throw new WindowClosed(window);
}

export const whyClosed = (window: MaintenanceWindow): string =>
  `the window is closed. It is open ${describeWindow(window)}`;

/** Pulumi forgets a resource whose deletion succeeds, so a deletion can wait only by failing. */
export function refuseOutsideWindow(run: Run, clusterName: string, where: string): void {
  const window = closedWindow(run, clusterName);
  if (window)
    throw new HostError(where, {
      problem: "was not removed",
      because: whyClosed(window),
      next: "Run `pulumi up` then, or take window out for one run.",
    });
}

/** Set while the Cluster's edit waits. A node must not get the new version or endpoint before the cluster has it. */
export function clusterWait(run: Run, clusterName: string): WindowClosed | undefined {
  const { clusterWaits, window } = windowStateOf(run, clusterName);
  return clusterWaits && window && new WindowClosed(window);
}
