import type { z } from "zod";
import { milliseconds } from "../values/duration";
import { list, object } from "./builders";
import { checked, duration } from "./values";

const role = object(
  {
    namespace: checked((name) => /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(name), "is not the name of a namespace."),
  },
  {
    clusterRole: checked(
      (name) => /^(?!\.\.?$)[^\s/%]{1,253}$/.test(name),
      'is not the name of a ClusterRole, such as "view".',
    ),
  },
);
export type Grant = z.output<typeof role>;

export const userSchema = object(
  { validity: duration.refine((given) => milliseconds(given) >= 60_000, "must be a minute or more.") },
  { roles: list(role) },
);
export type UserArgs = z.output<typeof userSchema>;
