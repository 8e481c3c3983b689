import * as pulumi from "@pulumi/pulumi";
import { addonObjects, addonSchema } from "../provider/config/schema/addon";
import { parse } from "../provider/config/schema/parse";
import { type KubeObject } from "../provider/config/values/manifests";
import { omit, pick } from "../provider/config/values/objects";
import { hasUnknown } from "../provider/config/values/unknown";
import { installedObjects } from "../provider/plan/life-cycle";
import { typeToken } from "../provider/stored/state";
import type { AddonArgs } from "./args/addon";
import { registryOf } from "./node-registry";
import { programGuard, waitsForever } from "./program-guard";
import { ownRetention, propertiesOf } from "./resource";
import { compressedManifests, validate } from "./wire";

/** Only what names an object, since the rest may be secret. */
const nameOnly = ({ apiVersion, kind, metadata }: KubeObject): KubeObject => ({
  apiVersion,
  kind,
  metadata: pick(metadata, ["name", "namespace"]),
});

/**
 * Kubernetes manifests, applied over SSH, so that Pulumi needs no route to the API. It comes after the nodes and the
 * {@link CniConfig}, unless one of those names it in `dependsOn`.
 *
 * @example
 * ```ts
 * new Addon("metrics-server", { cluster, manifests: [readFileSync("metrics-server.yaml", "utf8")] });
 * ```
 */
export class Addon extends pulumi.CustomResource {
  constructor(name: string, args: AddonArgs, opts: pulumi.CustomResourceOptions = {}) {
    const owner = `Addon "${name}"`;
    const registry = registryOf(args?.cluster, owner);
    const own = omit(args, ["cluster"]);
    const { manifests, objects } = validate(own, (known) => {
      const parsed = parse(addonSchema, known, owner);
      return { ...parsed, objects: addonObjects(owner, parsed.manifests) };
    });
    registry.addonObjects.push([name, installedObjects(objects).map(nameOnly)]);
    if (hasUnknown(manifests)) registry.unseenAddons.push(name);
    const earlier = registry.nodesAndNetwork;
    const dependsOn = registry.afterThisTurn(() =>
      registry.isAwaitedByNodes(this) ? earlier : registry.nodesAndNetwork,
    );
    super(
      typeToken("Addon"),
      name,
      propertiesOf(
        "Addon",
        name,
        { ...own, manifests: compressedManifests(own.manifests), cluster: registry.clusterArguments("Addon") },
        {
          clusterId: args.cluster.id,
          controlPlanes: registry.controlPlaneMachines(),
          isRetained: !!opts.retainOnDelete,
        },
        opts,
      ),
      pulumi.mergeOptions(opts, { ...ownRetention(args.cluster, opts), deletedWith: args.cluster, dependsOn }),
    );
    registry.addons.set(this, [opts.dependsOn].flat());
    registry.afterNodes.push(this);
    registry.dependents.push({ kind: "Addon", name, isRetained: !!opts.retainOnDelete });
    programGuard.mustRegister(this, () => (registry.controlPlanes.length > 0 ? waitsForever(owner) : ""));
  }
}
