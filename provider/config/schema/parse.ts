import type { z } from "zod";
import { excessIn } from "../values/limits";
import { UNKNOWN } from "../values/unknown";

type Issue = z.core.$ZodIssue;

/** Arguments that cannot work. Each problem names the argument and the fix. */
export class InvalidInput extends Error {
  constructor(readonly problems: string[]) {
    super(problems.join("\n"));
  }
}

const KINDS: Record<string, string> = { array: "a list", object: "an object", record: "a map", string: "a string" };

function defaultMessage(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code !== "invalid_type") return undefined;
  return `must be ${KINDS[issue.expected] ?? issue.expected}.`;
}

const isOtherKind = (issue: Issue): boolean =>
  issue.path.length === 0 &&
  (issue.code === "invalid_type" ||
    issue.code === "invalid_value" ||
    (issue.code === "invalid_union" && issue.errors.every((branch) => branch.some(isOtherKind))));

export interface Problem {
  path: PropertyKey[];
  /** The key within `path` that is at fault, if one is. */
  key?: PropertyKey;
  message: string;
}

/** Of a union's alternatives, only the one that the user was writing has anything useful to say. */
function explain(issue: Issue, parent: PropertyKey[]): Problem[] {
  const path = [...parent, ...issue.path];
  if (issue.code === "invalid_key")
    return issue.issues
      .flatMap((inner) => explain(inner, path.slice(0, -1)))
      .map((one) => ({ ...one, key: path.at(-1) }));
  if (issue.code === "unrecognized_keys") return [{ path, key: issue.keys[0], message: issue.message }];
  if (issue.code !== "invalid_union") return [{ path, message: issue.message }];
  const first = issue.errors[0]?.[0];
  const allowsUnknown = first?.code === "invalid_value" && first.values[0] === UNKNOWN;
  if (allowsUnknown && issue.input == null) return [{ path, message: "is required." }];
  const meant = allowsUnknown ? issue.errors[1] : issue.errors.find((branch) => !branch.some(isOtherKind));
  return meant?.flatMap((inner) => explain(inner, path)) ?? [{ path, message: issue.message }];
}

export function formatPath(path: readonly PropertyKey[]): string {
  const step = (key: PropertyKey): string =>
    typeof key === "string" && /^[A-Za-z_]\w*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;
  return path.map(step).join("").replace(/^\./, "");
}

/**
 * `owner` starts each message. It is the resource as the user knows it, such as `Cluster "prod"`, or a function that
 * locates the problem in a file.
 */
export function parse<S extends z.ZodType>(
  schema: S,
  value: unknown,
  owner: string | ((problem: Problem) => string),
): z.output<S> {
  const describe = (problem: Problem): string =>
    `${typeof owner === "string" ? owner : owner(problem)}${problem.path.length ? `: ${formatPath(problem.path)}` : ""} ${problem.message}`;
  const excess = excessIn(value);
  if (excess) throw new InvalidInput([describe(excess)]);
  const result = schema.safeParse(value, { error: defaultMessage, reportInput: true });
  if (result.success) return result.data;
  throw new InvalidInput(result.error.issues.flatMap((issue) => explain(issue, [])).map(describe));
}
