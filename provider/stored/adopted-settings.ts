// What an adopted machine keeps beyond the program that adopted it.
import { z } from "zod";
import { foreignSettings, strings } from "./json";

/** kept.json */
export const keptSchema = z
  .object({
    /** Each registry's hosts.toml. */
    mirrors: z.record(z.string(), z.string()),
    /** By the host that containerd contacts. The passwords stay in containerd's configuration alone. */
    logins: z.record(z.string(), z.literal(true)),
    containerdConfig: z.string(),
    trustedCAs: strings,
    proxy: z.literal(true),
    hostAliases: z.record(z.string(), z.string()),
    allowsSwap: z.literal(true),
    /** An empty `directory` stands for a script that was edited by hand, and is left as it is. */
    backup: z.object({ directory: z.string(), schedule: z.string(), keep: z.number(), upload: z.string() }).partial(),
  })
  .partial();
export type Kept = z.output<typeof keptSchema>;

/** kubelet-inherited.json: what an adopted kubelet had beyond the program and the cluster's ConfigMap. */
export const kubeletInheritanceSchema = z.object({
  settings: foreignSettings,
  flags: strings,
  /** The program's settings and flags, if the kubelet already ran with them. Until they change, our own files are not missed. */
  adoptedWith: z.tuple([foreignSettings, strings]).optional(),
});
export type KubeletInheritance = z.output<typeof kubeletInheritanceSchema>;
