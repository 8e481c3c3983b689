# Written by pulumi-kubeadm.
runtime-endpoint: unix:///run/containerd/containerd.sock
