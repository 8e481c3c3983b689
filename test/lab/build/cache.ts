import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { exec } from "../exec";
import { micromamba } from "../requirements";
import { BUILD_DIR } from "../settings";

/** Runs `make` unless it has finished before. A recipe must cope with what an interrupted run left. */
export async function once(name: string, make: () => Promise<unknown>): Promise<void> {
  const stamp = join(BUILD_DIR, "done", name);
  if (existsSync(stamp)) return;
  console.error(`lab: building ${name}`);
  mkdirSync(join(BUILD_DIR, "done"), { recursive: true });
  let minutes = 0;
  const progress = setInterval(
    () => console.error(`lab: still building ${name}, after ${(minutes += 2)} min`),
    120_000,
  );
  await make().finally(() => clearInterval(progress));
  writeFileSync(stamp, "");
}

export const removeTree = (path: string): Promise<string> => exec(["rm", "-rf", "--one-file-system", path]);

/** Installs conda-forge packages in a folder of their own, and returns it. */
export async function condaPrefix(name: string, packages: string[]): Promise<string> {
  const prefix = join(BUILD_DIR, "conda", name);
  await once(name, async () => {
    await removeTree(prefix);
    const where = ["--root-prefix", join(BUILD_DIR, "conda", "cache"), "--prefix", prefix];
    await exec([
      await micromamba(),
      "create",
      "-qy",
      ...where,
      "--override-channels",
      "-c",
      "conda-forge",
      ...packages,
    ]);
  });
  return prefix;
}
