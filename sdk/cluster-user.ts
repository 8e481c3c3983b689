import * as pulumi from "@pulumi/pulumi";
import { parse } from "../provider/config/schema/parse";
import { userSchema } from "../provider/config/schema/user";
import { omit } from "../provider/config/values/objects";
import { typeToken } from "../provider/stored/state";
import type { ClusterUserArgs } from "./args/security";
import { declareKubeconfig, readyAfter } from "./kubeconfig";
import { registryOf } from "./node-registry";
import { programGuard, waitsForever } from "./program-guard";
import { ownRetention, propertiesOf } from "./resource";
import { validate } from "./wire";

/**
 * A kubeconfig with only the given roles. Deleting the resource takes them away at once, and renaming it issues a new
 * kubeconfig in place of the old. Its `id` is the user's name in the cluster and in its audit log.
 *
 * @example
 * ```ts
 * new ClusterUser("alice", { cluster, roles: [{ clusterRole: "edit", namespace: "shop" }] });
 * ```
 */
export class ClusterUser extends pulumi.CustomResource {
  /** The kubeconfig, as secret YAML. `pulumi up` renews it as it does the cluster's. */
  readonly kubeconfig: pulumi.Output<string>;
  /** When the kubeconfig's certificate expires, as an ISO date. */
  readonly expiresAt: pulumi.Output<string>;

  constructor(name: string, args: ClusterUserArgs, opts: pulumi.CustomResourceOptions = {}) {
    const owner = `ClusterUser "${name}"`;
    const registry = registryOf(args?.cluster, owner);
    validate(omit(args, ["cluster"]), (known) => parse(userSchema, known, owner));
    super(
      typeToken("ClusterUser"),
      name,
      propertiesOf(
        "ClusterUser",
        name,
        { roles: args.roles, cluster: registry.clusterArguments("ClusterUser") },
        {
          clusterId: args.cluster.id,
          controlPlanes: registry.controlPlaneMachines(),
          isUnlisted: opts.retainOnDelete || registry.hasFleet || undefined,
          isClusterRetained: registry.opts.retainOnDelete || undefined,
        },
        opts,
      ),
      pulumi.mergeOptions(opts, {
        ...ownRetention(args.cluster, opts),
        // There is no deletedWith: the cluster may outlive its resource, through a rename or a destroy that is refused.
        dependsOn: readyAfter(registry),
      }),
    );
    registry.dependents.push({ kind: "ClusterUser", name, isRetained: !!opts.retainOnDelete });
    programGuard.mustRegister(this, () => (registry.controlPlanes.length > 0 ? waitsForever(owner) : ""));
    ({ kubeconfig: this.kubeconfig, expiresAt: this.expiresAt } = declareKubeconfig(args.cluster, registry, {
      resource: this,
      name,
      validity: args.validity,
    }));
  }
}
