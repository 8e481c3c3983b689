# Reaches an S3 store with rclone, which takes its settings from the environment and so shows none in a command line.
# Takes the variables s3_bucket, s3_access_key_id and s3_secret_access_key, and perhaps s3_prefix, s3_endpoint and s3_region.

use_proxy() {
  [ -e /etc/pulumi-kubeadm/proxy.env ] || return 0
  set -a
  # shellcheck source=/dev/null
  . /etc/pulumi-kubeadm/proxy.env
  set +a
}

# in_store NAME
in_store() {
  printf ':s3:%s/%s%s' "${s3_bucket:?}" "${s3_prefix:+$s3_prefix/}" "$1"
}

# with_store RCLONE_ARGUMENT...
with_store() (
  use_proxy
  provider=${s3_endpoint:+Other}
  export RCLONE_S3_PROVIDER="${provider:-AWS}" RCLONE_S3_ENDPOINT="${s3_endpoint-}" RCLONE_S3_REGION="${s3_region-}"
  export RCLONE_S3_ACCESS_KEY_ID="${s3_access_key_id:?}" RCLONE_S3_SECRET_ACCESS_KEY="${s3_secret_access_key:?}"
  HOME=/root rclone -q --config /dev/null --s3-no-check-bucket --contimeout 15s --timeout 2m --retries 1 --low-level-retries 2 "$@"
)

list_store() {
  with_store lsf --files-only "$(in_store '')"
}
