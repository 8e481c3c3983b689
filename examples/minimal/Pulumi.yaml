name: minimal
description: One control plane and one worker.
runtime: nodejs
main: index.ts
