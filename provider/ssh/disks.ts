// Tells when a command failed for want of room. The shell's own printf says only "I/O error" on a full disk.
import { type Script, sh } from "../scripts/script";

export const mayBeFullDisk = (cause: string): boolean =>
  cause === "" || /I\/O error|No space left|quota exceeded|write error/i.test(cause);

/** Blocks, and then inodes. Images that are mounted read-only are always full. */
export const listDisks: Script = sh`for unit in -k -i; do timeout 5 df -lP $unit -x squashfs -x iso9660 -x erofs || true; done`;

/** A line such as "/var is full." for each such file system in what `listDisks` printed. Pods' own are left out. */
export function fullDisks(printed: string): string {
  const mounts = [...printed.matchAll(/^\S+ +[1-9]\d* +\d+ +0 +\d+% +(\/.*)$/gm)].flatMap((match) => match.slice(1));
  return [...new Set(mounts)]
    .filter((mount) => !/^\/(run\/containerd|var\/lib\/kubelet\/pods|dev|proc|sys)\//.test(mount))
    .map((mount) => `The file system ${mount} is full.\n`)
    .join("");
}
