import { z } from "zod";
import { messageOf } from "../../errors";
import { distinctObjects, type KubeObject, manifestObjects, requireObjects } from "../values/manifests";
import { isUnknown } from "../values/unknown";
import { list, object } from "./builders";
import { InvalidInput } from "./parse";
import { flag } from "./values";

export const addonSchema = object(
  { wait: flag },
  { manifests: list(z.string()).min(1, "is empty. Give YAML text, or take the Addon out to delete its objects.") },
);
export type AddonArgs = z.output<typeof addonSchema>;

/** The objects in those manifests that are known. It is apart from the schema so that a large text is read only once. */
export function addonObjects(owner: string, manifests: string[], read = manifestObjects): KubeObject[] {
  const objects = (isUnknown(manifests) ? [] : manifests).flatMap((text, index) => {
    try {
      return isUnknown(text) ? [] : requireObjects(read(text));
    } catch (error) {
      throw new InvalidInput([`${owner}: manifests[${index}] ${messageOf(error)}`]);
    }
  });
  return distinctObjects(objects);
}
