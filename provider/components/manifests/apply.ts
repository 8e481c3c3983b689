// Applies the objects of a network's or an add-on's manifests, and tells how the cluster's differ from them.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { bodyOf } from "../../clients/api-request";
import { Api } from "../../clients/kubernetes";
import { milliseconds } from "../../config/values/duration";
import { type KubeObject, objectKey, objectName } from "../../config/values/manifests";
import { type Bag, omit, unique, valueAt } from "../../config/values/objects";
import { causeOf, HostError, RERUN, TransientError } from "../../errors";
import { isWebhookDown } from "../../plan/api-failure";
import {
  appliedForm,
  applyStages,
  isCustomAmong,
  isShortLived,
  secretValuesOf,
  unversioned,
} from "../../plan/manifests";
import { jobFailure, workloadSchema } from "../../plan/workloads";
import { inBatches } from "../../runtime/concurrency";
import { readUntil, retrying } from "../../runtime/waiting";
import { appliedBy, applyOnClient, isAppliedOnClient, LAST_APPLIED } from "./client-side";
import { locator } from "./discovery";
import {
  formerManagers,
  type Holder,
  type LiveObject,
  liveObject,
  otherHolders,
  type Owner,
  releaseFields,
} from "./owners";
import { deleteAndAwait } from "./prune";

/** How long a new CustomResourceDefinition may take to be served. */
const DISCOVERY_MS = 20_000;
const OBJECTS_AT_ONCE = 8;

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
async function isAutoscaled(api: Api, { kind, metadata }: KubeObject, live: LiveObject | undefined): Promise<boolean> {
  const scalers = (live?.metadata.managedFields ?? []).filter(({ subresource }) => subresource === "scale");
  const path = `/apis/autoscaling/v2/namespaces/${encodeURIComponent(metadata.namespace || "default")}/horizontalpodautoscalers`;
  return (
    scalers.some(({ manager }) => manager.includes("autoscaler")) ||
    (scalers.length > 0 &&
      (await api.list(path, autoscalerSchema)).some(
        ({ spec: { scaleTargetRef: target } }) => target.kind === kind && target.name === metadata.name,
      ))
  );
}

/** kubectl resets replicas that a body leaves out, so its body repeats the autoscaler's. */
async function bodiesFor(
  api: Api,
  object: KubeObject,
  live: LiveObject | undefined,
): Promise<Record<"server" | "client", KubeObject>> {
  const isScaled = await isAutoscaled(api, object, live);
  const server = appliedForm(object, live?.metadata.managedFields, isScaled);
  const replicas = valueAt(live, ["spec", "replicas"]);
  return { server, client: isScaled ? { ...server, spec: { ...(server.spec as Bag), replicas } } : server };
}

export interface Applied {
  object: KubeObject;
  path: string;
  live?: LiveObject;
}

interface Applying extends Applied {
  manager: string;
  holders: Holder[];
  previous?: KubeObject;
  /** It may wait for its owner's webhook, whose server it does not help to bring back. */
  isCustom: boolean;
}

/** The webhook that judges an object may be among the pods that have only just been created. */
function applyOnServer(
  api: Api,
  { path, manager: owner, isCustom }: Applying,
  body: KubeObject,
  manager: string,
): Promise<unknown> {
  return retrying(api.task, milliseconds(api.task.timeouts.retry), () =>
    api.apply(path, body, { manager, owner: isCustom ? undefined : owner }).catch((error: unknown) => {
      const isEarly = error instanceof HostError && isWebhookDown(error.explanation.because);
      throw isEarly ? new TransientError(error.where, error.explanation) : error;
    }),
  );
}

const isImmutable = (error: unknown): boolean =>
  error instanceof HostError && causeOf(error).includes("field is immutable");

/** Merging with the object as it is, and not the manifest itself, may be what the server objects to. */
const mayPassOnClient = (error: unknown, live: LiveObject | undefined): boolean =>
  error instanceof HostError &&
  !isImmutable(error) &&
  (causeOf(error).includes("duplicate entries for key") || (!!live && causeOf(error).includes(" is invalid: ")));

async function applyObject(api: Api, applying: Applying): Promise<unknown> {
  const { object, path, live, manager, previous } = applying;
  const { server, client } = await bodiesFor(api, object, live);
  if (isAppliedOnClient(live)) return applyOnClient(api, { manager, path, body: client });
  const former = live ? await formerManagers(api, applying, { path, live, previous: previous ?? object }) : [];
  try {
    // Applying as a former holder first removes the fields that only it had, in the same change.
    for (const one of [...former, manager]) await applyOnServer(api, applying, server, one);
  } catch (error) {
    // kubectl would copy a Secret's values into an annotation.
    if (object.kind === "Secret" || !mayPassOnClient(error, live)) throw error;
    const last = live && appliedBy(live, [...former, manager]);
    return applyOnClient(api, { manager, path, body: client, previous: last });
  }
  for (const one of former) await releaseFields(api, path, live!, one, manager);
}

/** A Job cannot change or start again, so a new one takes the place of one that differs or has failed. */
async function applyJob(api: Api, applying: Applying): Promise<unknown> {
  const job = workloadSchema.safeParse(applying.live).data;
  try {
    if (!job || !jobFailure(job)) return await applyObject(api, applying);
  } catch (error) {
    if (!isImmutable(error)) throw error;
  }
  await deleteAndAwait(api, applying.path, applying.manager);
  return applyObject(api, { ...applying, live: undefined });
}

/** Returns the objects in the order of applying. */
export async function applyObjects(api: Api, objects: KubeObject[], owner: Owner): Promise<Applied[]> {
  const { task } = api;
  const [locate, isCustom] = [locator(api), isCustomAmong(objects)];
  const previous = new Map(owner.previous?.map((one) => [objectKey(one), one]));
  const all: Applied[] = [];
  objects.flatMap(secretValuesOf).forEach((value) => task.run.secrets.hide(value));
  task.hasChanged = true;
  for (const stage of applyStages(objects)) {
    const located: Applied[] = [];
    for (const object of stage) located.push({ object, path: await awaitPath(api, object, locate) });
    const found = await inBatches(located, OBJECTS_AT_ONCE, async (one) => ({
      ...one,
      live: await api.get(one.path, liveObject),
    }));
    // A holder claims before it applies, so this has every one whose fields have just been seen.
    const holders = await otherHolders(api, owner.manager);
    const isCreated = (path: string): boolean => holders.some(({ created }) => created.has(unversioned(path)));
    const ours = await owner.claim(found.map(({ path, live }) => ({ path, isNewlyOurs: !live || isCreated(path) })));
    for (const one of found) {
      const { object, path } = one;
      await task.report(`apply ${objectName(object)}`);
      const apply = object.kind === "Job" && ours.has(unversioned(path)) ? applyJob : applyObject;
      await apply(api, {
        ...one,
        manager: owner.manager,
        holders,
        previous: previous.get(objectKey(object)),
        isCustom: isCustom(object),
      });
      all.push({ object, path });
    }
  }
  return all;
}

const contentOf = (object: LiveObject): Bag => ({
  ...omit<Bag, string>(object, ["status"]),
  metadata: {
    ...omit<Bag, string>(object.metadata, ["managedFields", "resourceVersion", "generation"]),
    annotations: omit(object.metadata.annotations ?? {}, [LAST_APPLIED]),
  },
});

async function driftOfObject(
  api: Api,
  manager: string,
  object: KubeObject,
  path: string | undefined,
): Promise<string[]> {
  const live = path && (await api.get(path, liveObject));
  if (!live) return isShortLived(object) ? [] : [`${objectName(object)} is missing`];
  const { server, client } = await bodiesFor(api, object, live);
  const tryOnServer = async (): Promise<LiveObject | undefined> => {
    const tried = await api.apply(path, server, { manager, isDryRun: true, expects: [422] });
    return tried.status === 422 ? undefined : bodyOf(api.controlPlanes.label, path, tried, liveObject);
  };
  const wanted = await (isAppliedOnClient(live)
    ? applyOnClient(api, { manager, path, body: client, isDryRun: true })
    : tryOnServer());
  return wanted && isDeepStrictEqual(contentOf(live), contentOf(wanted)) ? [] : [`${objectName(object)} differs`];
}

/** What applying each object again would change. */
export async function objectDrift(api: Api, manager: string, objects: KubeObject[]): Promise<string[]> {
  const locate = locator(api);
  objects.flatMap(secretValuesOf).forEach((value) => api.task.run.secrets.hide(value));
  const located: [KubeObject, string | undefined][] = [];
  for (const object of applyStages(objects).flat()) located.push([object, await locate(object)]);
  return unique((await inBatches(located, OBJECTS_AT_ONCE, (one) => driftOfObject(api, manager, ...one))).flat());
}
