config:
  fleet:cluster:
    nodeDefaults:
      maintenance: { id: patch-1, run: apt-get update && apt-get -y upgrade, reboot: true }
  fleet:controlPlanes:
    cp-1: 203.0.113.11
  fleet:pools:
    web:
      poolClass: general
      nodes:
        a: { host: 203.0.113.21 }
        b: { host: 203.0.113.22 }
