// The API server's files for authentication, authorization and admission.
import { AUTHENTICATION_FILE, AUTHENTICATION_FLAG } from "../../config/oidc";
import { ADMISSION_FILE, ADMISSION_FLAG } from "../../config/pod-security";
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

const IMPLIED_FILES = [
  ["oidc", AUTHENTICATION_FLAG, AUTHENTICATION_FILE],
  ["podSecurity", ADMISSION_FLAG, ADMISSION_FILE],
] as const;

/** An adopted API server may have a file that the program has never named. The profile has a warning of its own. */
export function authFileEditHazards(before: Setup, after: Setup): Hazard[] {
  return found(
    ...IMPLIED_FILES.map(([argument, flag, path]) => {
      const [was, now] = [before, after].map(({ flags }) => valueOf(flags.apiServer, flag));
      return (
        !!was &&
        was !== path &&
        now === path &&
        (argument === "oidc" || !after.profile) && {
          problem: `${argument} replaces the API server's --${flag}, with all that its file says.`,
          instead: `To keep that file, take ${argument} out, and write the same into the file.`,
        }
      );
    }),
  );
}
