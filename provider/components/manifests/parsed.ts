// A large manifest takes seconds to read, so a run reads each text once.
import { distinctObjects, type KubeObject, manifestObjects } from "../../config/values/manifests";
import { entryOf } from "../../config/values/objects";
import { perRun, type Run } from "../../runtime/run";

const parsed = perRun(() => new Map<string, KubeObject[]>());

export const parsedManifest = (run: Run, text: string): KubeObject[] =>
  entryOf(parsed(run), text, () => manifestObjects(text));

/** Callers share the objects, and must not change them. */
export const parsedManifests = (run: Run, manifests: string[]): KubeObject[] =>
  distinctObjects(manifests.flatMap((text) => parsedManifest(run, text)));
