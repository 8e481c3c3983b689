name: audit-log
description: An audit policy, and a log on each control plane.
runtime: nodejs
main: index.ts
