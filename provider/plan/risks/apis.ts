// APIs that a release removes, and that are still in use. The running API servers say which those are.
import { minorOf } from "../../config/values/versions";
import { someOf } from "../summary";
import type { Risk } from "./risk";

export const DEPRECATED_METRIC = "apiserver_requested_deprecated_apis";

/** Such as "/apis/networking.k8s.io/v1beta1/servicecidrs", from the path of an object. Unset for a stable API. */
export function prereleaseCollectionOf(path: string): string | undefined {
  const [, version, resource] =
    /^(\/apis\/[^/]+\/v\d+(?:alpha|beta)\d+)\/(?:namespaces\/[^/]+\/)?([^/]+)\//.exec(path) ?? [];
  return version && `${version}/${resource}`;
}

/** `metrics` are the API servers' lines of DEPRECATED_METRIC, and `addons` each Addon's name with the paths of its objects. */
export function apiRisks(metrics: string, addons: [string, string[]][], target: string): Risk[] {
  const risks = metrics.split("\n").flatMap((line): Risk[] => {
    const label = (name: string): string => new RegExp(`[{,]${name}="([^"]*)"`).exec(line)?.[1] ?? "";
    const [group, version, resource, release] = ["group", "version", "resource", "removed_release"].map(label);
    if (!release || Number(release.split(".")[1]) > minorOf(target)) return [];
    const collection = `/apis/${group}/${version}/${resource}`;
    const holders = addons.flatMap(([name, paths]) =>
      paths.some((path) => prereleaseCollectionOf(path) === collection) ? name : [],
    );
    const removal = `Kubernetes ${release} removes ${resource} of ${[group, version].filter(Boolean).join("/")}`;
    return [
      {
        id: `api/${[resource, version, group].filter(Boolean).join(".")}`,
        problem: `${removal}, which ${holders.length > 0 ? `the Addon ${someOf(holders)} holds` : "a client has called"}`,
        next: `${holders.length > 0 ? "Update those manifests" : "The audit log marks such calls with k8s.io/removed-release. Update that client"}, and then accept the risk, since an API server remembers a call until it restarts.`,
      },
    ];
  });
  return [...new Map(risks.map((risk) => [risk.id, risk])).values()];
}
