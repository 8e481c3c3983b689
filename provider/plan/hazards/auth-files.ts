// The API server's authorization file, where `files` shows its content.
import { valueOf } from "../../config/values/flags";
import { parseConfigFile } from "../../config/values/kubernetes-yaml";
import { valueAt } from "../../config/values/objects";
import { AUTHORIZERS } from "./api-server";
import { found, type Hazard } from "./hazard";
import { flagIn, type Setup } from "./setup";

/** The `key` of each item of a list in the file that a flag names. Unset if there is no such list to read. */
function listedIn({ flags, files }: Setup, flag: string, list: string[], key: string): unknown[] | undefined {
  const content = valueAt(files, [valueOf(flags.apiServer, flag) ?? "", "content"]);
  if (typeof content !== "string") return undefined;
  // The API server will not start with a file that is not YAML, and the rollback says why.
  const items = valueAt(parseConfigFile(content), list);
  return Array.isArray(items) ? items.map((item) => valueAt(item, [key])) : undefined;
}

export function authFileHazards(setup: Setup): Hazard[] {
  const types = listedIn(setup, "authorization-config", ["authorizers"], "type");
  return found(
    ...Object.entries(AUTHORIZERS).map(
      ([type, effect]) =>
        types?.includes(type) === false && {
          problem: `The file of ${flagIn("apiServer", "authorization-config")} has no ${type} authorizer, so ${effect}, unless your own authorizer allows them.`,
          instead: "List Node and RBAC among its authorizers.",
        },
    ),
  );
}
