config:
  fleet:cluster:
    version: 1.36.3
    endpoint: k8s.example.com:6443
  fleet:controlPlanes:
    cp-1: 198.51.100.11
    cp-2: 198.51.100.12
    cp-3: 198.51.100.13
  fleet:pools:
    web:
      poolClass: general
      kubelet: { maxPods: 200 }
      nodes:
        a: { host: 198.51.100.21 }
        b: { host: 198.51.100.22 }
        c: { host: 198.51.100.23 }
    db:
      poolClass: database
      labels: { shard: 1 }
      nodes:
        a: { host: 198.51.100.31 }
