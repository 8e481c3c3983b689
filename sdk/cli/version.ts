import { createRequire } from "node:module";

export const packageVersion = (): string =>
  (createRequire(__filename)("pulumi-kubeadm/package.json") as { version: string }).version;
