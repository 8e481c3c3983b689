import { InvalidInput } from "../config/schema/parse";

/** A Kubernetes provider with no `clusterIdentifier` takes a kubeconfig with another server for another cluster, and deletes all its resources. */
export const unpinnedProviderRefusal = (cluster: string, provider: string): InvalidInput =>
  new InvalidInput([
    `Cluster "${cluster}": the Kubernetes provider "${provider}" would replace all its resources when the kubeconfig's server changes. Take this edit back, make the provider from cluster.providerArgs, and run \`pulumi up\` first.`,
  ]);
