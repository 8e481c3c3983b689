import { z } from "zod";
import { list, mergedObject, object } from "./builders";
import { absolutePath } from "./component";
import { checked, credential, integer, password, scalar, script, url, word } from "./values";

/** Directories that are erased when a node is removed. */
const ERASED =
  /^\/(etc\/(kubernetes\/(pki|manifests|tmp)|pulumi-kubeadm)|var\/lib\/(etcd|kubelet|pulumi-kubeadm))(\/|$)/;

const isCron = (text: string): boolean => /^([\d*][\d*,/-]* +){4}\S+$|^@[a-z]/.test(text);

const schedule = checked(
  (text) => /^[\w*][\w*:,.~/+ -]{0,200}$/.test(text) && !isCron(text),
  'is not a systemd calendar event. Write one such as "hourly" or "*-*-* 02:30".',
);

/** Its text is never quoted, since it may be the private key. */
const recipient = z
  .string()
  .trim()
  .refine(
    (text) => /^age1[ac-hj-np-z02-9]{58}$/.test(text),
    'is not an age recipient. Give the public key that `age-keygen -y` prints, which starts with "age1".',
  );

const keep = integer(1, 100_000);

const prefix = word.transform((path) => path.replace(/^\/+|\/+$/g, ""));

const s3 = mergedObject(
  {
    prefix,
    endpoint: url("https", "http"),
    region: word,
    keep,
  },
  {
    bucket: checked(
      (name) => /^\w[\w.-]{1,254}$/.test(name),
      "is not the name of a bucket. Give it with no s3:// and no path.",
    ),
    accessKeyId: password,
    secretAccessKey: password,
  },
);
export type S3Store = z.output<typeof s3>;

const settings = object({
  directory: absolutePath.refine(
    (path) => !ERASED.test(path),
    'is erased when the node is removed. Choose another, such as "/var/backups/kubernetes".',
  ),
  schedule,
  keep,
  upload: script,
  encryptTo: z.union([z.literal(false), list(recipient).min(1, "is empty. List age recipients, or give false.")], {
    error: "must be a list of age recipients, or false.",
  }),
  s3,
});
export type Backup = z.output<typeof settings>;

export const backup = z.union([z.literal(false), settings], { error: "must be false, or the settings of backups." });

const survivor = z.union([z.literal(true), word], { error: "must be true, or the name of a control plane." });

const source = object({ hostPath: absolutePath, node: word, localPath: word, s3: word, prefix, survivor }).refine(
  ({ node, prefix, ...kinds }) =>
    Object.values(kinds).filter(Boolean).length === 1 && (!node || !!kinds.hostPath) && (!prefix || !!kinds.s3),
  "needs exactly one of survivor, s3, localPath and hostPath. Only hostPath takes node, and only s3 takes prefix.",
);

export const restore = object({ identity: credential }, { id: scalar.pipe(word), from: source });
export type Restore = z.output<typeof restore>;
