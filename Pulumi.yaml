name: pulumi-kubeadm-demo
description: The stack that `npm run demo` builds on lab hosts.
runtime: nodejs
main: examples/demo/index.ts
