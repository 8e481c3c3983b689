// A control plane is done only when each of its static pods answers.
import { readinessUrl, withRevision } from "../config/render/static-pod";
import { toYaml } from "../config/render/yaml";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../config/values/components";
import { causeOf, HostError, RERUN, TransientError } from "../errors";
import { runJob } from "../runtime/jobs";
import { answers, awaitNewPod, awaitPod, markTime } from "../runtime/probes";
import { holds } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import type { Step } from "../runtime/step";
import { readUntil } from "../runtime/waiting";
import { writeFile } from "../scripts/files";
import { sh, using } from "../scripts/script";
import type { StaticPod } from "../stored/static-pod";
import { manifestPath, newRevision, type PodState, readPods } from "./static-pod-rendering";
import { awaited } from "./static-pods";

const GLANCE_MS = 3000;

export async function downComponents(remote: Remote, live: PodState["live"]): Promise<PodComponent[]> {
  const present = POD_COMPONENTS.filter((component) => live[component]);
  const isUp = await Promise.all(present.map((component) => holds(remote, answers(readinessUrl(live[component]!)))));
  return present.filter((_, index) => !isUp[index]);
}

/** A crashed pod may be sitting out minutes of back-off, which a new revision ends. A running pod is only awaited. */
async function bringUp(remote: Remote, component: PodComponent, live: StaticPod): Promise<void> {
  const name = POD_NAMES[component];
  const isRunning = await remote.test(sh`grep -qsxF ${name.slice(0, 15)} /proc/[0-9]*/comm`);
  const pod = isRunning ? live : withRevision(live, newRevision());
  const waiting = isRunning
    ? sh`(${awaitPod(awaited(remote, component, pod))}) || { tail -n 3 "$(ls -t "$(${using("folders", sh`pod_logs_dir`)})"/kube-system_${name}-*/*/*.log | head -n 1)" | cut -d ' ' -f 4-; exit 1; }`
    : sh`${markTime}; ${writeFile({ path: manifestPath(component), content: toYaml(pod), mode: "600" })}
      (${awaitNewPod(awaited(remote, component, pod))}) || { cat "$PRIVATE/cause"; exit 1; }`;
  await remote.task.report(`${remote.label}: wait for ${name}`);
  await runJob(remote, { name: "start", purpose: `start ${name}`, script: waiting }).catch((error: unknown) => {
    if (!(error instanceof HostError) || error instanceof TransientError) throw error;
    const next = `See its log in /var/log/pods there, and that most control planes are running. Fix the cause, ${RERUN}`;
    throw remote.error(`its ${name} is down`, causeOf(error), next);
  });
}

export function startComponents(remote: Remote, patienceMs = GLANCE_MS): Step {
  let live: PodState["live"];
  let down: PodComponent[] = [];
  return {
    name: "start the components that are down",
    async observe() {
      ({ live } = await readPods(remote));
      down = await readUntil(
        remote.task,
        patienceMs,
        () => downComponents(remote, live),
        (found) => found.length === 0,
      );
      return down.map((component) => `${POD_NAMES[component]} is down`);
    },
    async apply() {
      for (const component of down) await bringUp(remote, component, live[component]!);
    },
  };
}
