// What to do about the failures that sshd, a login and sudo describe only in words.

/** For a server that answers, and has no algorithm in common with us. */
export function adviceOnHandshake(message: string): string | undefined {
  if (/no matching key exchange/i.test(message))
    return "Add curve25519-sha256 to KexAlgorithms in its sshd_config. Or, if it offers mlkem768x25519-sha256, run Pulumi on Node.js 24.7 or later";
  if (/no matching host key/i.test(message))
    return "Give its sshd a plain Ed25519, ECDSA or RSA host key, and allow that in HostKeyAlgorithms";
  if (/no matching .*cipher/i.test(message)) return "Add aes256-gcm@openssh.com to Ciphers in its sshd_config";
  return /no matching .*MAC/i.test(message)
    ? "Add hmac-sha2-256-etm@openssh.com to MACs in its sshd_config"
    : undefined;
}

export const EXPIRED_PASSWORD =
  /password (is|has) expired|password change required|required to change your password|new password/i;

export const renewPassword = (user: string): string =>
  `Give ${user} a new password on the machine, with \`passwd ${user}\``;

/** `printed` is all the output of an attempt to start a root shell. */
export function adviceOnRootShell(user: string, printed: string): string {
  const [, other] = /Please login as the user "([\w.-]+)"/.exec(printed) ?? [];
  const causes: [RegExp, string][] = [
    [EXPIRED_PASSWORD, renewPassword(user)],
    [
      /account (has )?expired|account validation failure/i,
      `Renew or unlock the account of ${user}, as with \`chage -E -1 ${user}\``,
    ],
    [/Please login as the user "/, `Set ssh.user to "${other}"`],
    [
      /account is currently not available|sftp connections only/,
      `Give ${user} a login shell and no ForceCommand, or set ssh.user to another user`,
    ],
    [/sudo: (command )?not found|not found: sudo|Unknown command:? .?sudo/, "Install sudo, or set ssh.user to root"],
    [
      /must have a tty/,
      `sudoers has requiretty, and a terminal would echo secrets. Add "Defaults:${user} !requiretty"`,
    ],
    [
      /password is required|authentication is required|Sorry, try again/,
      'Check ssh.sudoPassword, or give the user "NOPASSWD: ALL" in sudoers',
    ],
    [/No space left on device/, "Make room on its disk"],
  ];
  if (user === "root") causes.push([/^/, "See what keeps `ssh root@… /bin/sh` from running there"]);
  return (
    causes.find(([sign]) => sign.test(printed))?.[1] ??
    'Set ssh.user to root, or to a user with a shell whom sudoers gives "ALL=(ALL) ALL"'
  );
}
