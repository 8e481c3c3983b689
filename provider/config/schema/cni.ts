import { z } from "zod";
import { manifestObjects, requireObjects } from "../values/manifests";
import { dict, list, object, oneOf, reject } from "./builders";
import { checked, flag, integer, url, release } from "./values";

export const plugin = oneOf(["bridge", "custom", "manifest", "flannel", "calico"]);

const fileName = (pattern: RegExp, example: string): z.ZodString =>
  checked((name) => /^\w[\w.+-]{0,200}$/.test(name) && pattern.test(name), `is not a file name such as ${example}.`);

const binary = object(
  {},
  {
    url: url("https", "http", "file"),
    sha256: z
      .string()
      .toLowerCase()
      .transform((given) => given.trim().replace(/^sha256:/, ""))
      .pipe(checked((hash) => /^[0-9a-f]{64}$/.test(hash), "is not a SHA-256 hash. Give its 64 hexadecimal digits.")),
  },
);

const manifest = z.string().transform((given, context) => {
  try {
    requireObjects(manifestObjects(given));
    return given;
  } catch (error) {
    return reject(context, error instanceof Error ? error.message : String(error));
  }
});

const upstream = {
  version: release,
  manifestUrl: url("https", "http", "file"),
};

const encapsulation = oneOf(["IPIP", "IPIPCrossSubnet", "VXLAN", "VXLANCrossSubnet", "None"]);
export type Encapsulation = z.output<typeof encapsulation>;

export const cniSchemas = {
  bridge: object(
    { mode: oneOf(["vxlan", "direct"]), mtu: integer(576, 65535), masquerade: flag, networkPolicy: flag },
    { plugin: oneOf(["bridge"]) },
  ),
  custom: object(
    { masquerade: flag, routes: flag, binaries: dict(fileName(/./, '"my-plugin"'), binary) },
    { plugin: oneOf(["custom"]), fileName: fileName(/\.(conf|conflist|json)$/, '"10-pods.conflist"') },
  ),
  manifest: object({}, { plugin: oneOf(["manifest"]), manifests: list(manifest).min(1, "is empty. Give YAML text.") }),
  flannel: object(upstream, { plugin: oneOf(["flannel"]) }),
  calico: object({ ...upstream, mtu: integer(576, 65535), encapsulation }, { plugin: oneOf(["calico"]) }),
};
export type CniArgs<Plugin extends keyof typeof cniSchemas> = z.output<(typeof cniSchemas)[Plugin]>;
