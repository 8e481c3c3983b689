name: stacks
description: One program for dev and prod, with the differences in stack configuration.
runtime: nodejs
main: index.ts
