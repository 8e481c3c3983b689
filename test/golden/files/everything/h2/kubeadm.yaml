apiVersion: "kubeadm.k8s.io/v1beta4"
kind: "InitConfiguration"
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
    - "Port-10250"
    - "DirAvailable--etc-kubernetes-manifests"
patches:
  directory: "/etc/pulumi-kubeadm/patches"
localAPIEndpoint:
  advertiseAddress: "10.213.0.12"
  bindPort: 6443
bootstrapTokens:
  - token: <secret>
    ttl: "1m"
---
apiVersion: "kubeadm.k8s.io/v1beta4"
kind: "ClusterConfiguration"
kubernetesVersion: "v1.34.3"
controlPlaneEndpoint: "127.0.0.1:6444"
imageRepository: "registry.k8s.io"
networking:
  podSubnet: "10.244.0.0/16"
  serviceSubnet: "10.96.0.0/12"
  dnsDomain: "cluster.local"
certificateValidityPeriod: "31536000s"
caCertificateValidityPeriod: "315360000s"
apiServer:
  extraArgs:
    - name: "shutdown-watch-termination-grace-period"
      value: "2s"
    - name: "v"
      value: "2"
  extraVolumes: []
  certSANs: []
controllerManager:
  extraArgs: []
  extraVolumes: []
scheduler:
  extraArgs: []
  extraVolumes: []
etcd:
  local:
    extraArgs: []
proxy:
  disabled: false
---
apiVersion: "kubelet.config.k8s.io/v1beta1"
kind: "KubeletConfiguration"
shutdownGracePeriod: "30s"
shutdownGracePeriodCriticalPods: "10s"
---
apiVersion: "kubeproxy.config.k8s.io/v1alpha1"
kind: "KubeProxyConfiguration"
