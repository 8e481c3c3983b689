import { z } from "zod";
import { object } from "./builders";
import { absolutePath } from "./component";
import { checked, integer, scalar, script, word } from "./values";

/** Directories that are erased when a node is removed. */
const ERASED =
  /^\/(etc\/(kubernetes\/(pki|manifests|tmp)|pulumi-kubeadm)|var\/lib\/(etcd|kubelet|pulumi-kubeadm))(\/|$)/;

const isCron = (text: string): boolean => /^([\d*][\d*,/-]* +){4}\S+$|^@[a-z]/.test(text);

const schedule = checked(
  (text) => /^[\w*][\w*:,.~/+ -]{0,200}$/.test(text) && !isCron(text),
  'is not a systemd calendar event. Write one such as "hourly" or "*-*-* 02:30".',
);

export const backup = object(
  { schedule, keep: integer(1, 100_000), upload: script },
  {
    directory: absolutePath.refine(
      (path) => !ERASED.test(path),
      'is erased when the node is removed. Choose another, such as "/var/backups/kubernetes".',
    ),
  },
);
export type Backup = z.output<typeof backup>;

const survivor = z.union([z.literal(true), word], { error: "must be true, or the name of a control plane." });

const source = object({ hostPath: absolutePath, node: word, localPath: word, survivor }).refine(
  ({ node, ...kinds }) => Object.values(kinds).filter(Boolean).length === 1 && (!node || !!kinds.hostPath),
  "needs exactly one of survivor, localPath and hostPath. Only hostPath takes node.",
);

export const restore = object({}, { id: scalar.pipe(word), from: source });
export type Restore = z.output<typeof restore>;
