import { z } from "zod";
import { list, object } from "./builders";
import { manifest } from "./cni";
import { flag } from "./values";

export const addonSchema = object({ wait: flag }, { manifests: list(manifest) });
export type AddonArgs = z.output<typeof addonSchema>;
