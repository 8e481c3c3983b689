// Declares the certificate of the administrator or of a ClusterUser, and makes the kubeconfig from it.
import * as pulumi from "@pulumi/pulumi";
import { type ClientCredential, renderKubeconfig } from "../provider/config/render/kubeconfig";
import { type ClusterSettings, internalEndpoint, parsePartOfCluster } from "../provider/config/settings";
import { apiPortOf, httpsUrl, splitHostPort } from "../provider/config/values/addresses";
import { type Bag, pick } from "../provider/config/values/objects";
import { isUnknown } from "../provider/config/values/unknown";
import { NodeRegistry } from "./node-registry";
import { programError } from "./program-error";
import { programGuard } from "./program-guard";
import { Internal } from "./resource";
import { watchNewResources } from "./resource-tree";
import { validate } from "./wire";

/** Parses only these arguments, so that the result is known whenever they are. */
export const settingsOf = ({ name, args }: NodeRegistry, keys: string[]): pulumi.Output<ClusterSettings> =>
  pulumi
    .output<Bag>(pick(args, keys))
    .apply((known) => validate(known, (given) => parsePartOfCluster(name, given).settings));

function serverOf(settings: ClusterSettings, registry: NodeRegistry): pulumi.Input<string> {
  const { kubeconfig, endpoint } = settings;
  if (kubeconfig.server === undefined && endpoint === undefined) {
    return pulumi
      .output(registry.after(() => registry.controlPlaneAt(0).machine.address))
      .apply((address) => httpsUrl(address, apiPortOf(settings)));
  }
  const { host, port } =
    kubeconfig.server === undefined ? internalEndpoint(endpoint) : splitHostPort(kubeconfig.server)!;
  return httpsUrl(host, port);
}

/**
 * Without `clusterIdentifier`, a Kubernetes provider takes a new CA or server for a new cluster, and deletes all its
 * resources. So a program that rotates the CA is stopped if it has one, and the Cluster refuses to move its endpoint.
 */
function watchForUnpinnedProviders(kubeconfig: pulumi.Output<string>, registry: NodeRegistry): void {
  const { rotate } = registry.known.settings;
  watchNewResources(({ type, name, props }) => {
    if (
      type !== "pulumi:providers:kubernetes" ||
      props.kubeconfig !== kubeconfig ||
      props.clusterIdentifier !== undefined
    )
      return undefined;
    registry.unpinnedProviders.push(name);
    if (!isUnknown(rotate) && !rotate?.ca) return undefined;
    throw programError(
      `The Kubernetes provider "${name}" would replace all its resources when the CA changes. Make it from cluster.providerArgs, which has clusterIdentifier, and run \`pulumi up\` without rotate.ca. Then put that back.`,
    );
  });
}

interface User {
  resource: pulumi.CustomResource;
  name: string;
  validity: unknown;
}

interface Issued {
  resource: pulumi.Resource;
  kubeconfig: pulumi.Output<string>;
  expiresAt: pulumi.Output<string>;
}

/** The resources after which the cluster can be used. */
export const readyAfter = (registry: NodeRegistry): Promise<pulumi.Resource[]> =>
  registry.after(() => registry.nodesAndNetwork);

/** Without a `user`, it is the administrator's. */
export function declareKubeconfig(cluster: pulumi.CustomResource, registry: NodeRegistry, user?: User): Issued {
  const parent = user?.resource ?? cluster;
  const issued = new Internal<{ credential: ClientCredential; expiresAt: string }>(
    "Kubeconfig",
    user?.name ?? registry.name,
    { cluster: registry.clusterArguments("Kubeconfig"), ...(user && { validity: user.validity }) },
    {
      clusterId: cluster.id,
      controlPlanes: registry.controlPlaneMachines(),
      credential: undefined,
      expiresAt: undefined,
      ...(user && { user: user.resource.id }),
    },
    { parent, deletedWith: parent, additionalSecretOutputs: ["credential"], dependsOn: readyAfter(registry) },
  );
  programGuard.mustRegister(issued, () => "");
  if (user) registry.afterNodes.push(issued);
  // The server's address is not stored with the credential, where it would go stale when that machine is replaced.
  const settings = settingsOf(registry, ["endpoint", "apiPort", "kubeconfig"]);
  const kubeconfig = pulumi.secret(
    pulumi
      .all([
        settings.apply((known) => serverOf(known, registry)),
        settings.apply(({ kubeconfig }) => kubeconfig.proxyUrl),
        issued.output("credential"),
      ])
      .apply(([server, proxyUrl, credential]) =>
        renderKubeconfig(registry.name, server, proxyUrl, credential, user?.name),
      ),
  );
  watchForUnpinnedProviders(kubeconfig, registry);
  return { resource: issued, kubeconfig, expiresAt: issued.output("expiresAt") };
}
