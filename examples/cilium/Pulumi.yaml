name: cilium
description: Cilium from its Helm chart, in place of kube-proxy.
runtime: nodejs
main: index.ts
