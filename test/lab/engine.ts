import { delimiter, join } from "node:path";
import { condaPrefix } from "./build/cache";
import { isOnPath } from "./exec";

/** A PATH that has a Pulumi CLI: the user's own, else conda-forge's engine with stand-ins for its Node.js plugins. */
export async function pathWithPulumi(): Promise<string> {
  const path = process.env.PATH ?? "";
  if (await isOnPath("pulumi")) return path;
  const engine = await condaPrefix("pulumi", ["pulumi-core"]);
  return [join(__dirname, "launchers"), path, join(engine, "bin")].join(delimiter);
}
