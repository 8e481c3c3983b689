config:
  fleet:cluster:
    nodeDefaults:
      healthCheck: { enabled: false }
  fleet:controlPlanes:
    cp-1: 192.0.2.11
  fleet:pools:
    web:
      poolClass: general
      nodes:
        a: { host: 192.0.2.21 }
