config:
  stacks:cluster:
    version: 1.37.2
  stacks:controlPlanes:
    cp-1: { host: 192.0.2.11 }
