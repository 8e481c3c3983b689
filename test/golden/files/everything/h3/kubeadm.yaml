apiVersion: "kubeadm.k8s.io/v1beta4"
kind: "JoinConfiguration"
nodeRegistration:
  name: "h3"
  criSocket: "unix:///run/containerd/containerd.sock"
  taints: []
  kubeletExtraArgs:
    - name: "node-ip"
      value: "10.213.0.13"
  ignorePreflightErrors:
    - "DirAvailable--var-lib-etcd"
    - "Port-10250"
    - "DirAvailable--etc-kubernetes-manifests"
patches:
  directory: "/etc/pulumi-kubeadm/patches"
discovery:
  file:
    kubeConfigPath: "/dev/stdin"
  tlsBootstrapToken: <secret>
