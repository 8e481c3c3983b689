// The settings that an adopted machine keeps because the adopting program does not set them.
import { z } from "zod";
import { foreignSettings, strings } from "./json";

/** kept.json */
export const keptSchema = z
  .object({
    /** Each registry's hosts.toml. */
    mirrors: z.record(z.string(), z.string()),
    /** The registry hosts that have a login. The passwords are only in containerd's configuration. */
    logins: z.record(z.string(), z.literal(true)),
    containerdConfig: z.string(),
    trustedCAs: strings,
    proxy: z.literal(true),
    hostAliases: z.record(z.string(), z.string()),
    allowsSwap: z.literal(true),
    autoRenew: z.literal(true),
    sysctls: z.record(z.string(), z.string()),
    kernelModules: z.record(z.string(), z.literal(true)),
    /** An empty `directory` stands for a script that was edited by hand, and is left as it is. */
    backup: z
      .object({
        directory: z.string(),
        schedule: z.string(),
        keep: z.number(),
        upload: z.string(),
        encryptTo: strings,
        s3: z.record(z.string(), z.union([z.string(), z.number()])),
      })
      .partial(),
  })
  .partial();
export type Kept = z.output<typeof keptSchema>;

/** kubelet-inherited.json: an adopted kubelet's settings that neither the program nor the cluster's ConfigMap has. */
export const kubeletInheritanceSchema = z.object({
  settings: foreignSettings,
  flags: strings,
  /**
   * The program's settings and flags, if the kubelet already ran with them. Until they change, the absence of our own
   * kubelet files is not drift.
   */
  adoptedWith: z.tuple([foreignSettings, strings]).optional(),
});
export type KubeletInheritance = z.output<typeof kubeletInheritanceSchema>;
