name: cloud-pool
description: A pool that makes its own cloud servers.
runtime: nodejs
main: index.ts
