// `status --upgrade VERSION`.
import { parse } from "../../provider/config/schema/parse";
import { version as versionSchema } from "../../provider/config/schema/values";
import type { StoredCluster } from "../../provider/config/stored-cluster";
import { isMinorBefore } from "../../provider/config/values/versions";
import { upgradeRisks } from "../../provider/operations/upgrade-status";
import type { Risk } from "../../provider/plan/risks/risk";
import { asPresentableJson, asUsage, type Context, EXIT, ExitError, presentable } from "./command";
import { onlookerTask, readClusters } from "./stack";

interface Verdict {
  name: string;
  from: string;
  to: string;
  risks: Risk[];
}

async function verdictOn(context: Context, stored: StoredCluster, to: string): Promise<Verdict> {
  const from = stored.cluster?.outputs.version;
  if (!from) throw new ExitError(`Cluster "${stored.name}" has not been created. Run \`pulumi up\`.`, EXIT.failed);
  if (isMinorBefore(to, from))
    throw new ExitError(`Cluster "${stored.name}" runs ${from}, and cannot go back to ${to}.`, EXIT.failed);
  return { name: stored.name, from, to, risks: await upgradeRisks(onlookerTask(context, stored), stored, to) };
}

function printVerdict({ name, from, to, risks }: Verdict): string {
  const heading = `Cluster "${name}", from ${from} to ${to}`;
  if (risks.length === 0) return `${heading}: no risk was found.`;
  return [
    `${heading}: \`pulumi up\` refuses, unless acceptRisks lists these.`,
    "",
    ...risks.map(({ id, problem, next }) => `- ${id}: ${problem}.\n  ${next}`),
  ].join("\n");
}

export async function upgradeStatus(
  options: { upgrade: string; stack?: string; cluster?: string; json?: boolean },
  context: Context,
): Promise<number> {
  const to = asUsage(() => parse(versionSchema, options.upgrade, "--upgrade"));
  const stored = await readClusters(options, context);
  const clusters = await Promise.all(stored.map((one) => verdictOn(context, one, to)));
  const ready = clusters.every(({ risks }) => risks.length === 0);
  console.log(
    options.json
      ? asPresentableJson(context.secrets, { ready, clusters })
      : presentable(context.secrets, clusters.map(printVerdict).join("\n\n")),
  );
  return ready ? EXIT.ok : EXIT.failed;
}
