import { posix } from "node:path";
import { z } from "zod";
import { isDnsName } from "../values/addresses";
import { dict, distinctBy, list, object, oneOf } from "./builders";
import { flags } from "./flags";
import { checked, environmentName, flag, integer, scalar, word } from "./values";

const INT32 = 2 ** 31 - 1;

export const absolutePath = checked(
  (path) => /^\/[^\p{Cc}]*$/u.test(path),
  "is not an absolute path. Start it with /.",
).transform((path) => posix.normalize(path).replace(/(?<=.)\/$/, ""));

const probe = (successThreshold: z.ZodType<number>): z.ZodType<Probe> =>
  object({
    initialDelaySeconds: integer(0, INT32),
    timeoutSeconds: integer(1, INT32),
    periodSeconds: integer(1, INT32),
    successThreshold,
    failureThreshold: integer(1, INT32),
  });
export type Probe = Partial<
  Record<"initialDelaySeconds" | "timeoutSeconds" | "periodSeconds" | "successThreshold" | "failureThreshold", number>
>;

const once = integer(0, INT32).refine(
  (count) => count === 1,
  "must be 1, as Kubernetes allows no other for this probe.",
);
export const probes = object({ liveness: probe(once), readiness: probe(integer(1, INT32)), startup: probe(once) });
export type Probes = z.output<typeof probes>;

const volume = object(
  {
    readOnly: flag,
    pathType: oneOf(["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"]),
  },
  {
    name: checked(
      (name) => isDnsName(name) && !name.includes("."),
      "is not a volume name. Use lower-case letters, digits and dashes.",
    ),
    hostPath: absolutePath,
    mountPath: absolutePath,
  },
);
export type Volume = z.output<typeof volume>;

const quantity = z
  .union([z.number().transform(String), z.string()], { error: 'must be a quantity such as "500m" or "2Gi".' })
  .pipe(
    checked(
      (given) => /^(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE]|[eE]\d+)?$/.test(given),
      'is not a quantity. Write one such as "500m" or "2Gi".',
    ),
  );

export const volumes = list(volume).refine(
  distinctBy(({ name }: Volume) => name),
  "has two volumes of one name. Rename one.",
);

export const resources = object({ requests: dict(word, quantity), limits: dict(word, quantity) });

const variableName = environmentName.refine(
  (name) => !name.startsWith("PULUMI_KUBEADM_"),
  "is a name that the cluster uses itself.",
);

export const component = object({
  extraArgs: flags,
  extraVolumes: volumes,
  probes,
  resources,
  env: dict(variableName, scalar),
});
export type Component = z.output<typeof component>;
