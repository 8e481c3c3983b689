config:
  stacks:cluster:
    version: 1.34.3
  stacks:controlPlanes:
    cp-1: { host: 192.0.2.11 }
