name: encryption
description: Secrets encrypted at rest.
runtime: nodejs
main: index.ts
