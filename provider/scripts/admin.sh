# Calls the Kubernetes API from a control plane, with no Pulumi run.

# as_admin KUBECTL_ARGUMENT...
as_admin() (
  unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
  kubectl --kubeconfig /etc/kubernetes/admin.conf --cache-dir "${RUNTIME_DIRECTORY:?}" --namespace kube-system "$@"
)
