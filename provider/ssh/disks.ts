// Detects that a command failed because a disk is full. The shell's own printf says only "I/O error" then.
import { type Script, sh } from "../scripts/script";

export const mayBeFullDisk = (cause: string): boolean =>
  cause === "" || /I\/O error|No space left|quota exceeded|write error/i.test(cause);

/** Lists free blocks, and then free inodes. Read-only images are left out, since they are always full. */
export const listDisks: Script = sh`for unit in -k -i; do timeout 5 df -lP $unit -x squashfs -x iso9660 -x erofs || true; done`;

/** A line for each full file system in the output of `listDisks`, except for pods' own mounts. */
export function fullDisks(printed: string): string {
  const mounts = [...printed.matchAll(/^\S+ +[1-9]\d* +\d+ +0 +\d+% +(\/.*)$/gm)].flatMap((match) => match.slice(1));
  return [...new Set(mounts)]
    .filter((mount) => !/^\/(run\/containerd|var\/lib\/kubelet\/pods|dev|proc|sys)\//.test(mount))
    .map((mount) => `The file system ${mount} is full.\n`)
    .join("");
}
