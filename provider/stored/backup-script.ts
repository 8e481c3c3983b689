// The installed backup.sh is also where a machine stores its backup settings. Every release's form of it stays readable.
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";

export interface BackupSettings {
  directory?: string;
  keep?: number;
  upload?: string;
  encryptTo?: string[];
  s3?: Record<string, string | number>;
}

/** The script's variable for each field of `backup.s3`. */
const S3_VARIABLES = {
  bucket: "s3_bucket",
  prefix: "s3_prefix",
  endpoint: "s3_endpoint",
  region: "s3_region",
  keep: "s3_keep",
  accessKeyId: "s3_access_key_id",
  secretAccessKey: "s3_secret_access_key",
};

/** One word as `sh` quotes it. */
const WORD = String.raw`'[^']*'(?:\\''[^']*')*`;
const SETTINGS = new RegExp(String.raw`^directory=(${WORD})\nkeep=(\d+)\nupload=(${WORD})\n((?:\w+=${WORD}\n)*)`, "m");

/** The first release had each setting at the place where its script used it. */
const FIRST_RELEASE = {
  directory: new RegExp(String.raw`^tidy; mkdir -p ${WORD} (${WORD}); cd `, "m"),
  keep: /\| sort -r \| tail -n \+(\d+) \| xargs -r rm\n.*\n$/,
  upload: new RegExp(String.raw`echo "Saved \$archive"\nprintf '%s\\n' (${WORD}) >upload\n`),
};

const CHECKSUM = "# sha256 of the lines above: ";

const unquoted = (word: string | undefined): string | undefined => word?.slice(1, -1).replaceAll("'\\''", "'");
const isOfFirstRelease = (script: string): boolean => /^.*; flock 9\n/.test(script);

/** A setting that cannot be found, as after an edit by hand, is left out. */
export function backupSettingsIn(script: string): BackupSettings {
  const [directory, keep, upload, more = ""] = isOfFirstRelease(script)
    ? Object.values(FIRST_RELEASE).map((pattern) => pattern.exec(script)?.[1])
    : (SETTINGS.exec(script)?.slice(1) ?? []);
  const assignments = [...more.matchAll(new RegExp(String.raw`(\w+)=(${WORD})`, "g"))];
  const values = new Map(assignments.map(([, name, word]) => [name, unquoted(word)]));
  const s3 = Object.entries(S3_VARIABLES).flatMap(([field, name]): [string, string | number][] => {
    const value = values.get(name);
    return value ? [[field, field === "keep" ? Number(value) : value]] : [];
  });
  return {
    encryptTo: values.get("recipients")?.split(" "),
    s3: s3.length > 0 ? Object.fromEntries(s3) : undefined,
    directory: unquoted(directory),
    keep: keep ? Number(keep) : undefined,
    upload: unquoted(upload) || undefined,
  };
}

/** The last line lets a later release tell this text from one that was edited by hand. */
export const withChecksum = (script: string): string =>
  `${script}${CHECKSUM}${createHash("sha256").update(script).digest("hex")}\n`;

/** Whether `found` is some release's script for the same settings as `wanted`. The first release wrote no checksum. */
export const isSameBackup = (found: string, wanted: string): boolean =>
  (isOfFirstRelease(found) || found === withChecksum(found.slice(0, found.lastIndexOf(CHECKSUM)))) &&
  isDeepStrictEqual(backupSettingsIn(found), backupSettingsIn(wanted));
