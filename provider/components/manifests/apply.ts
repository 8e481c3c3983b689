// Applies the objects of a network's or an add-on's manifests, and tells how the cluster's differ from them.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { bodyOf } from "../../clients/api-request";
import { Api } from "../../clients/kubernetes";
import { milliseconds } from "../../config/values/duration";
import { type KubeObject, objectName } from "../../config/values/manifests";
import { type Bag, omit, unique } from "../../config/values/objects";
import { causeOf, HostError, RERUN, TransientError } from "../../errors";
import { isWebhookDown } from "../../plan/api-failure";
import { appliedForm, inApplyOrder, isShortLived, managedFieldsSchema, secretValuesOf } from "../../plan/manifests";
import { together } from "../../runtime/concurrency";
import { readUntil, retrying } from "../../runtime/waiting";
import { locator } from "./discovery";
import { deleteAndAwait } from "./prune";

/** How long a new CustomResourceDefinition may take to be served. */
const DISCOVERY_MS = 20_000;
const OBJECTS_AT_ONCE = 8;

const liveObject = z.looseObject({ metadata: z.looseObject({ managedFields: managedFieldsSchema }) });

async function awaitPath(api: Api, object: KubeObject, locate: ReturnType<typeof locator>): Promise<string> {
  const path = await readUntil(api.task, DISCOVERY_MS * api.task.slowness, () => locate(object), Boolean);
  if (path) return path;
  throw new HostError(api.controlPlanes.label, {
    problem: `cannot apply ${objectName(object)}`,
    because: `the API has no such kind in ${object.apiVersion}`,
    next: `Correct its kind or apiVersion, or add its CustomResourceDefinition, ${RERUN}`,
  });
}

const autoscalerSchema = z.object({
  spec: z.object({ scaleTargetRef: z.object({ kind: z.string(), name: z.string() }) }),
});

/** A person's tool scales in the same way as an autoscaler, and what that did is drift. */
async function bodyFor(
  api: Api,
  object: KubeObject,
  live: z.output<typeof liveObject> | undefined,
): Promise<KubeObject> {
  const { kind, metadata } = object;
  const scalers = (live?.metadata.managedFields ?? []).filter(({ subresource }) => subresource === "scale");
  const path = `/apis/autoscaling/v2/namespaces/${encodeURIComponent(metadata.namespace || "default")}/horizontalpodautoscalers`;
  const isAutoscaled =
    scalers.some(({ manager }) => manager?.includes("autoscaler")) ||
    (scalers.length > 0 &&
      (await api.list(path, autoscalerSchema)).some(
        ({ spec: { scaleTargetRef: target } }) => target.kind === kind && target.name === metadata.name,
      ));
  return appliedForm(object, live?.metadata.managedFields, isAutoscaled);
}

const isImmutable = (error: unknown): boolean =>
  error instanceof HostError && causeOf(error).includes("field is immutable");

/** The webhook that judges an object may be among the pods that have only just been created. */
function applyPatiently(api: Api, path: string, body: KubeObject): Promise<unknown> {
  return retrying(api.task, milliseconds(api.task.timeouts.retry), () =>
    api.apply(path, body).catch((error: unknown) => {
      const isEarly = error instanceof HostError && isWebhookDown(error.explanation.because);
      throw isEarly ? new TransientError(error.where, error.explanation) : error;
    }),
  );
}

export interface Applied {
  object: KubeObject;
  path: string;
}

/**
 * `claim` is called before each object is applied, so that the run after an interruption still knows whose it is. It
 * says whether the program has created the object.
 */
export async function applyObjects(
  api: Api,
  objects: KubeObject[],
  claim: (applied: Applied, exists: boolean) => Promise<boolean>,
): Promise<Applied[]> {
  const { task } = api;
  const locate = locator(api);
  const all: Applied[] = [];
  objects.flatMap(secretValuesOf).forEach((value) => task.run.secrets.hide(value));
  task.hasChanged = true;
  for (const object of inApplyOrder(objects)) {
    await task.report(`apply ${objectName(object)}`);
    const path = await awaitPath(api, object, locate);
    const live = await api.get(path, liveObject);
    const [isOurs, body] = [await claim({ object, path }, !!live), await bodyFor(api, object, live)];
    await applyPatiently(api, path, body).catch(async (error: unknown) => {
      // A Job cannot change, so a new release's runs in place of the old.
      if (!isOurs || object.kind !== "Job" || !isImmutable(error)) throw error;
      await deleteAndAwait(api, path);
      await applyPatiently(api, path, body);
    });
    all.push({ object, path });
  }
  return all;
}

const contentOf = (object: z.output<typeof liveObject>): Bag => ({
  ...omit<Bag, string>(object, ["status"]),
  metadata: omit<Bag, string>(object.metadata, ["managedFields", "resourceVersion", "generation"]),
});

async function driftOfObject(api: Api, object: KubeObject, path: string | undefined): Promise<string[]> {
  const live = path && (await api.get(path, liveObject));
  if (!live) return isShortLived(object) ? [] : [`${objectName(object)} is missing`];
  const tried = await api.apply(path, await bodyFor(api, object, live), { isDryRun: true });
  const wanted = bodyOf(api.controlPlanes.label, path, tried, liveObject);
  return isDeepStrictEqual(contentOf(live), contentOf(wanted)) ? [] : [`${objectName(object)} differs`];
}

/** What applying each object again would change. */
export async function objectDrift(api: Api, objects: KubeObject[]): Promise<string[]> {
  const locate = locator(api);
  objects.flatMap(secretValuesOf).forEach((value) => api.task.run.secrets.hide(value));
  const located: [KubeObject, string | undefined][] = [];
  for (const object of inApplyOrder(objects)) located.push([object, await locate(object)]);
  const drift: string[] = [];
  for (let start = 0; start < located.length; start += OBJECTS_AT_ONCE) {
    const some = located.slice(start, start + OBJECTS_AT_ONCE);
    drift.push(...(await together(...some.map(([object, path]) => driftOfObject(api, object, path)))).flat());
  }
  return unique(drift);
}
