apiVersion: "kubeadm.k8s.io/v1beta4"
kind: "JoinConfiguration"
nodeRegistration:
  name: "h2"
  criSocket: "unix:///run/containerd/containerd.sock"
  taints:
    - key: "node-role.kubernetes.io/control-plane"
      effect: "NoSchedule"
  kubeletExtraArgs:
    - name: "node-ip"
      value: "10.213.0.12"
  ignorePreflightErrors:
    - "DirAvailable--var-lib-etcd"
patches:
  directory: "/etc/pulumi-kubeadm/patches"
discovery:
  bootstrapToken:
    apiServerEndpoint: "127.0.0.1:6444"
    token: <secret>
    caCertHashes:
      - "sha256:75084d71388bdde222c9a55cbd857bf07fbf6871e18d49e1af6848a3a7fcc7e3"
controlPlane:
  localAPIEndpoint:
    advertiseAddress: "10.213.0.12"
    bindPort: 6443
  certificateKey: <secret>
