/** A secret's text, or the environment variable that holds it. */
export type Credential = string | { env: string };

/** A password read from a file or a command's output ends in a line break, which is not part of the password. */
export const withoutLineEnd = (password: string): string => password.replace(/\r?\n$/, "");
export const isOneLine = (password: string): boolean => !/[\0\r\n]/.test(withoutLineEnd(password));

/**
 * Why `text` is not a private key, worded to follow the argument's name. Unrecognized text is accepted, so that a
 * preview-only pipeline can use a placeholder.
 */
export function privateKeyProblem(text: string): string | undefined {
  if (/PRIVATE KEY-----|PuTTY-User-Key-File/.test(text)) return undefined;
  if (/^\s*(ssh|ecdsa|sk)-\S+ +AAAA|PUBLIC KEY/.test(text))
    return "is a public key. Give the text of the file without .pub.";
  if (/^(?=.{1,250}$).*([~/\\]|\.pem$|\.key$|^id_)/.test(text.trim()))
    return "is a path. Give the file's text, as `pulumi config set --secret NAME < FILE` stores it.";
  return undefined;
}

export const certificatesIn = (text: string): string[] =>
  text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
