config:
  stacks:protect: true
  stacks:cluster:
    version: 1.36.3
    endpoint: k8s.example.com:6443
    networking:
      podSubnet: 10.32.0.0/14
    apiServer:
      extraArgs: ["--audit-log-maxage=30"]
  stacks:controlPlanes:
    cp-1: { host: 198.51.100.11 }
    cp-2: { host: 198.51.100.12 }
    cp-3: { host: 198.51.100.13 }
  stacks:workers:
    web-1: { host: 198.51.100.21, labels: { tier: web } }
    web-2: { host: 198.51.100.22, labels: { tier: web } }
    db-1:
      host: 198.51.100.31
      taints: [{ key: dedicated, value: db, effect: NoSchedule }]
