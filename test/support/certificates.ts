/** Defines `new NAME [options]` in bash, which makes NAME.key and NAME.crt. */
export const NEW_CERTIFICATE =
  'new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.crt "${@:2}"; }';
