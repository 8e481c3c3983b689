import { z } from "zod";
import { list, mergedObject, object, oneOf } from "./builders";
import { budget, duration, flag, integer, word } from "./values";

/** YAML reads an unquoted False as a boolean. */
const status = z
  .union([z.boolean(), z.string()], { error: 'must be "True", "False" or "Unknown".' })
  .transform((given) =>
    String(given)
      .trim()
      .replace(/^./, (first) => first.toUpperCase()),
  )
  .pipe(oneOf(["True", "False", "Unknown"]));

const count = integer(0, 5000);

export const healthCheck = object({
  enabled: flag,
  unhealthyConditions: list(object({}, { type: word, status, timeout: duration })),
  nodeStartupTimeout: duration,
  maxUnhealthy: budget(0),
  unhealthyRange: mergedObject({}, { min: count, max: count }),
  remediation: oneOf(["report", "restart", "reboot", "rejoin"]),
});
export type HealthCheckArgs = z.output<typeof healthCheck>;
