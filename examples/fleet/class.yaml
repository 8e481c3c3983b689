# yaml-language-server: $schema=../../docs/cluster-class.schema.json
version: 1.37.2
ssh:
  user: ops
apiServer:
  extraArgs:
    profiling: false

x-silent: &silent
  - { type: Ready, status: Unknown, timeout: 5m }

nodeDefaults:
  kubelet:
    maxPods: 110
    systemReserved: { cpu: 500m, memory: 1Gi }
  labels:
    example.com/baseline: "2.10"
  healthCheck:
    unhealthyConditions: *silent
    maxUnhealthy: 40%
    remediation: reboot

controlPlane:
  healthCheck:
    unhealthyConditions: *silent
    maxUnhealthy: 1
    remediation: restart

poolClasses:
  general:
    maxUnavailable: 25%
  database:
    maxUnavailable: 1
    taints:
      - { key: dedicated, value: database, effect: NoSchedule }
    drain:
      timeout: 30m
