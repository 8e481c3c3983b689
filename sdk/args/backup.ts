import type { Input } from "@pulumi/pulumi";
import type { Credential } from "./common";

/**
 * Scheduled backups. Each control plane saves an etcd snapshot, the cluster's keys and its encryption configuration as
 * one archive. A change restarts nothing.
 */
export interface Backup {
  /**
   * The directory for archives on each control plane. After a change, existing archives stay in the old directory.
   * @defaultValue `"/var/backups/kubernetes"`
   */
  directory?: Input<string>;
  /**
   * A systemd calendar event, such as `"daily"` or `"*-*-* 02:30"`, in the machine's time zone.
   * @defaultValue `"hourly"`
   */
  schedule?: Input<string>;
  /**
   * Each control plane keeps this many of its newest archives, and the last one of each of as many days. The rest are
   * deleted after the next successful backup.
   * @defaultValue `7`
   */
  keep?: Input<number>;
  /**
   * A Bash command that runs as root for each new archive, and fails if any part of a pipe does. The archive's path is
   * `$1`, and is appended if the command does not use `$1`. It needs `encryptTo`. None by default.
   */
  upload?: Input<string>;
  /**
   * The age recipients, such as `"age1…"`, to which an archive is encrypted before it leaves its machine. `false` sends
   * it in the clear. Required with `s3` or `upload`. After a change, earlier copies still need the earlier key.
   */
  encryptTo?: Input<Input<string>[] | false>;
  /** A store that gets each archive. After a change, existing archives stay in the old place. None by default. */
  s3?: Input<S3Store>;
}

/** An S3-compatible store. A class and its cluster may each give a part. */
export interface S3Store {
  /** A bucket that exists. Required. */
  bucket?: Input<string>;
  /** The folder of the archives in the bucket. By default, its top. */
  prefix?: Input<string>;
  /** The store's URL. By default, Amazon's. */
  endpoint?: Input<string>;
  /** The bucket's region. By default, us-east-1. */
  region?: Input<string>;
  /** As {@link Backup.keep}, for the store. By default, the same number. */
  keep?: Input<number>;
  /** Of a key that may list the bucket, and get, put and delete objects under `prefix`. Required. */
  accessKeyId?: Input<Credential>;
  /** That key's secret, which each control plane stores. Required. */
  secretAccessKey?: Input<Credential>;
}

/** An archive in the store of {@link Backup.s3}. */
export interface S3Archive {
  /** The object's name, or `"latest"` for the cluster's newest. */
  s3: Input<string>;
  /**
   * The folder to read from, `"/"` for the bucket's top. A copy of a cluster that still runs names the original's here, and writes
   * its own backups to another. By default, {@link S3Store.prefix}.
   */
  prefix?: Input<string>;
}

/** An archive on a control plane. */
export interface HostArchive {
  /** The archive's absolute path. */
  hostPath: Input<string>;
  /** The control plane that has the archive, by resource name or Node name. By default, the first that has the file. */
  node?: Input<string>;
}

/** An archive on the machine that runs Pulumi. */
export interface LocalArchive {
  /** The archive's path. A relative path starts at the program's folder. */
  localPath: Input<string>;
}

/** The data of a control plane that is left after etcd has lost its quorum for good. */
export interface Survivor {
  /**
   * `true` compares the control planes that answer, and takes the newest data. A resource name or Node name takes that
   * control plane's. Refused while etcd has quorum.
   */
  survivor: Input<true | string>;
}

/** Replaces all of the cluster's data with that of a backup, or of a surviving control plane. */
export interface Restore {
  /**
   * Changing `id` restores. The same `id` never restores twice, and removing `restore` afterwards changes
   * nothing.
   */
  id: Input<string>;
  /**
   * An archive, a file from `etcdctl snapshot save`, or a survivor. Once the restore is done, a change is refused
   * unless `id` changes too.
   */
  from: Input<HostArchive | LocalArchive | S3Archive | Survivor>;
  /**
   * The age key that opens an encrypted archive, or the text of its file. It is used on the machine that runs Pulumi,
   * and no node gets it. None by default.
   */
  identity?: Input<Credential>;
}
