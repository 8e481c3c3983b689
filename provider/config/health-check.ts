import { withDefaults } from "./layers";
import type { HealthCheckArgs } from "./schema/health";
import { InvalidInput } from "./schema/parse";
import type { Filled } from "./values/objects";
import { hasUnknown, UNKNOWN } from "./values/unknown";

const DEFAULTS: Filled<HealthCheckArgs, "unhealthyConditions" | "nodeStartupTimeout" | "maxUnhealthy" | "remediation"> =
  {
    unhealthyConditions: [
      { type: "Ready", status: "False", timeout: "5m" },
      { type: "Ready", status: "Unknown", timeout: "5m" },
    ],
    nodeStartupTimeout: "10m",
    maxUnhealthy: "100%",
    remediation: "report",
  };
export type HealthCheck = typeof DEFAULTS & Pick<HealthCheckArgs, "unhealthyRange">;
export type Remediation = HealthCheck["remediation"];

/**
 * `layers` are weakest first. A layer replaces the whole health check, unless it sets only `enabled`, which turns the
 * inherited check on or off.
 */
export function resolveHealthCheck(
  owner: string,
  layers: (HealthCheckArgs | null | undefined)[],
): HealthCheck | undefined {
  if (hasUnknown(layers)) return UNKNOWN as unknown as HealthCheck;
  let definition: HealthCheckArgs | undefined;
  let isEnabled: boolean | undefined;
  for (const layer of layers.filter((one) => one !== undefined)) {
    const { enabled, ...rest } = layer ?? {};
    const isSwitch = enabled !== undefined && Object.values(rest).every((value) => value === undefined);
    if (!isSwitch) definition = layer ? rest : undefined;
    isEnabled = enabled ?? undefined;
  }
  if (isEnabled && !definition) {
    throw new InvalidInput([
      `${owner}: healthCheck is enabled, and no layer defines one. Give it a field such as remediation, or remove enabled.`,
    ]);
  }
  return definition && isEnabled !== false ? withDefaults(DEFAULTS, definition) : undefined;
}
