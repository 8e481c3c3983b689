// Runs the user's lifecycle hooks.
import type { NodeContext } from "../clients/node-context";
import type { Hooks } from "../config/schema/node";
import { causeOf, HostError, RERUN } from "../errors";
import { runJob } from "../runtime/jobs";
import { begin } from "../runtime/step";
import { sha256 } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";

/** The script is passed to its interpreter, since /run may be mounted noexec. */
function interpreter(script: string): string[] {
  const [, program, argument] = /^\s*#!\s*(\S+)[ \t]*(.*\S)?/.exec(script) ?? [];
  return program ? [program, ...(argument ? [argument] : [])] : ["/bin/sh", "-e"];
}

/** A job's script that runs the user's script, with the node's name, address and role in its environment. */
export function userScript({ machine, role, cluster }: NodeContext, run: string, env: Record<string, string>): Script {
  const environment = {
    CLUSTER_NAME: cluster.name,
    KUBERNETES_VERSION: cluster.version,
    NODE_NAME: machine.identity.nodeName,
    NODE_IP: machine.identity.nodeIp,
    NODE_HOST: machine.address,
    NODE_ROLE: role,
    ...env,
  };
  return lines([
    sh`printf %s ${run} >"$PRIVATE/hook"`,
    sh`[ ! -e /etc/kubernetes/admin.conf ] || export KUBECONFIG=/etc/kubernetes/admin.conf`,
    sh`(export ${Object.entries(environment).map(([name, value]) => `${name}=${value}`)}; exec ${interpreter(run)} /proc/self/fd/3) 3<"$PRIVATE/hook"`,
  ]);
}

/** Runs a stage's hooks in name order. If the machine is gone, only hooks that run on a control plane are run. */
export async function runHooks(
  context: NodeContext,
  stage: keyof Hooks,
  { isMachineGone = false } = {},
): Promise<void> {
  const { remote, api, machine } = context;
  const hooks = context.settings.hooks[stage] ?? {};
  for (const [name, hook] of Object.entries(hooks).sort(([a], [b]) => (a < b ? -1 : 1))) {
    const title = `the ${stage} hook "${name}"`;
    if (isMachineGone && hook.on !== "controlPlane") {
      await remote.task.warn(`${remote.label}: skipped ${title}, since the machine is gone.`);
      continue;
    }
    const runner = hook.on === "controlPlane" && api ? (await api.readyControlPlane()).remote : remote;
    await begin(remote, `run ${title}`);
    try {
      await runJob(runner, {
        name: `hook-${machine.identity.nodeName.slice(0, 100)}-${stage}-${sha256(name).slice(0, 8)}`,
        purpose: `run ${title}${runner === remote ? "" : ` of ${machine.name}`}`,
        script: userScript(context, hook.run, { HOOK: stage, ...hook.env }),
        timeout: hook.timeout,
        next: stage.endsWith("Join")
          ? `Fix the hook or its cause, ${RERUN}`
          : "Fix the cause and run `pulumi up` again. To change the hook of a node that has left the program, put the node back with the new hook first.",
      });
    } catch (error) {
      if (hook.onFailure !== "warn" || !(error instanceof HostError)) throw error;
      await remote.task.warn(`${remote.label}: ${title} failed: ${causeOf(error)}`);
    }
  }
}
