import { readFileSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT } from "../lab/settings";

export const GENERATED_PAGES = ["reference.md", "pulumi-kubeadm.api.md"];

export const samplesIn = (page: string, language: string) =>
  [...readFileSync(join(CHECKOUT, page), "utf8").matchAll(/^```(\w+)\n(.*?)^```/gms)]
    .filter((match) => match[1] === language)
    .map((match) => match[2]!);
