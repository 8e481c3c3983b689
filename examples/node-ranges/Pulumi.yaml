name: node-ranges
description: Each node has an IPv4 and an IPv6 range of its own, and a custom CNI file.
runtime: nodejs
main: index.ts
