// The kubelet's graceful node shutdown, which a new cluster has on.
import type { Bag } from "./values/objects";

/** Ubuntu's unattended-upgrades lets nothing delay a shutdown for longer than 30 s. */
export const GRACEFUL_SHUTDOWN = { shutdownGracePeriod: "30s", shutdownGracePeriodCriticalPods: "10s" };

/** A node's own settings, with those parts of `GRACEFUL_SHUTDOWN` off that the kubelet would refuse beside them. */
export function overGracefulShutdown(settings: Bag): Bag {
  const { shutdownGracePeriod: period, shutdownGracePeriodByPodPriority: byPriority } = settings;
  if (Array.isArray(byPriority) && byPriority.length > 0)
    return { shutdownGracePeriod: "0s", shutdownGracePeriodCriticalPods: "0s", ...settings };
  // Shorter than the critical pods' share.
  const isShort = typeof period === "string" && /^(0|0[hm]|\d(\.\d+)?s|\d+ms)$/.test(period);
  return isShort ? { shutdownGracePeriodCriticalPods: "0s", ...settings } : settings;
}
