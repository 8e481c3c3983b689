import { X509Certificate } from "node:crypto";
import { TomlError } from "smol-toml";
import { z } from "zod";
import { certificatesIn } from "../values/credentials";
import { readToml } from "../values/toml";
import { dict, list, object, reject } from "./builders";
import { checked, password, pem, url, word, release } from "./values";

const download = url("https", "http", "file");
const REGISTRY = /^(_default|[a-z0-9]([\w.-]*[a-z0-9])?(:\d+)?)$/i;

export const toml = z.string().transform((given, context) => {
  try {
    readToml(given);
    return given;
  } catch (error) {
    const { line, message } = error as TomlError;
    return reject(context, `is not TOML, at line ${line}: ${message.split("\n")[0]}.`);
  }
});

const proxyUrl = word
  .transform((given) => (given.includes("://") ? given : `http://${given}`))
  .pipe(url("http", "https"))
  .transform((given) => new URL(given).href);

function holdsCertificates(text: string): boolean {
  try {
    return certificatesIn(text).map((one) => new X509Certificate(one)).length > 0 && !text.includes("PRIVATE KEY");
  } catch {
    return false;
  }
}

export const installSchema = object({
  source: z.union(
    [
      z.enum(["upstream", "preinstalled"]),
      object({
        binariesUrl: download.transform((given) => given.replace(/\/+$/, "")),
        containerdUrl: download,
        runcUrl: download,
        cniPluginsUrl: download,
        crictlUrl: download,
      }),
    ],
    {
      error:
        'must be "upstream", "preinstalled", or a mirror such as { binariesUrl: "https://mirror.example.com/release" }.',
    },
  ),
  imageRepository: checked(
    (given) => /^[\w.-]+(:\d+)?(\/[\w.-]+)*\/?$/.test(given),
    'is not a repository. Write it with no scheme, such as "registry.example.com/kubernetes".',
  ).transform((given) => given.replace(/\/$/, "")),
  containerdVersion: release,
  runcVersion: release,
  cniPluginsVersion: release,
  containerdConfig: toml,
  registries: dict(
    checked(
      (name) => REGISTRY.test(name),
      'is not a registry. Write a host, such as "docker.io" or "registry.example.com:5000".',
    ),
    object({ mirrors: list(url("https", "http")), username: word, password }),
  ),
  trustedCAs: list(
    pem("CERTIFICATE").refine(holdsCertificates, "is damaged, or holds more than certificates. Give those alone."),
  ),
  proxy: object({
    http: proxyUrl,
    https: proxyUrl,
    noProxy: list(
      checked((names) => /^[\w.:/*[\], -]+$/.test(names), "is not a name, a domain, an address or a range."),
    ),
  }),
});
export type Install = z.output<typeof installSchema>;
