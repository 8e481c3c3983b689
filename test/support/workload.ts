// A resource of another provider that is built on the cluster's kubeconfig, as a Helm release would be.

/** JavaScript for a program's `before`: the component that holds the workload. */
export const PLATFORM = 'const platform = new pulumi.ComponentResource("my:index:Platform", "platform");';

/** JavaScript for a program's `after`. The resource exists for as long as the file `path` does. */
export const workloadAt = (path: string) => `
const onDisk = {
  create: async ({ path }) => (require("node:fs").writeFileSync(path, ""), { id: path }),
  delete: async (path) => require("node:fs").rmSync(path),
};
new pulumi.dynamic.Resource(onDisk, "workload", { path: ${JSON.stringify(path)}, kubeconfig: cluster.kubeconfig }, { parent: platform });`;
