// The Pulumi CLI, SDK and Node.js that test programs run on.
import { delimiter, join } from "node:path";
import { condaPrefix, once } from "./build/cache";
import { buildPulumi } from "./build/upstream";
import { exec, isOnPath } from "./exec";
import { CURRENT_PULUMI, IS_CURRENT } from "./releases";
import { BUILD_DIR, CHECKOUT } from "./settings";

const LAUNCHERS = join(__dirname, "launchers");

export const currentNodejs = async (): Promise<string> =>
  join(await condaPrefix(`nodejs-${CURRENT_PULUMI.nodejs}`, [`nodejs=${CURRENT_PULUMI.nodejs}`]), "bin");

/**
 * A PATH that has a Pulumi CLI: the current engine, else the user's own, else conda-forge's. An engine of the lab's has
 * stand-ins for its Node.js plugins.
 */
export async function pathWithPulumi(): Promise<string> {
  const path = process.env.PATH ?? "";
  if (IS_CURRENT)
    return [LAUNCHERS, await buildPulumi(CURRENT_PULUMI.engine), await currentNodejs(), path].join(delimiter);
  if (await isOnPath("pulumi")) return path;
  const engine = await condaPrefix("pulumi", ["pulumi-core"]);
  return [LAUNCHERS, path, join(engine, "bin")].join(delimiter);
}

/** The folder of the package @pulumi/pulumi. */
export async function pulumiSdk(): Promise<string> {
  if (!IS_CURRENT) return join(CHECKOUT, "node_modules/@pulumi/pulumi");
  const name = `pulumi-sdk-${CURRENT_PULUMI.sdk}`;
  const prefix = join(BUILD_DIR, name);
  const packages = [`@pulumi/pulumi@${CURRENT_PULUMI.sdk}`, "typescript@6", "ts-node@10"];
  await once(name, async () =>
    exec(["npm", "install", "--prefix", prefix, "--no-audit", "--no-fund", ...packages], {
      env: { ...process.env, PATH: await pathWithPulumi() },
    }),
  );
  return join(prefix, "node_modules/@pulumi/pulumi");
}
