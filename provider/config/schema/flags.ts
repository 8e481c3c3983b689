import { z } from "zod";
import { flagName, type Flags, flagsFromEntries } from "../values/flags";
import { hasUnknown, UNKNOWN } from "../values/unknown";
import { input, list, reject } from "./builders";
import { scalar, text } from "./values";

const NAME = /^[A-Za-z0-9][\w.-]*$/;
/** Linux limits a command-line argument to 128 KiB. */
const MOST_BYTES = 100 * 1024;
const values = z.union([z.number().transform(String), scalar, list(scalar)], {
  error: "must be a string or a list of strings.",
});

/** The Pulumi engine does not keep a map's order, so the SDK sends a map of flags as a list of these entries. */
const entry = z.strictObject({ name: z.string(), value: input(values).nullish() });

export const flags: z.ZodType<Flags> = z
  .array(input(z.union([text, entry], { error: 'must be a string such as "--name=value".' })), {
    error: 'must be a list such as ["--name=value"], or a map such as { name: "value" }.',
  })
  .transform((items, context) => {
    if (hasUnknown(items)) return UNKNOWN as unknown as Flags;
    const entries = items.map((item) => {
      if (typeof item !== "string") return { name: item.name.trim().replace(/^--?/, ""), value: item.value };
      const [, dashes, name = "", value] = /^\s*(-{0,2})([^=]*)(?:=(.*))?$/s.exec(item) ?? [];
      const isStrayValue = !dashes && value === undefined;
      return { name: isStrayValue ? "" : name.trim(), value: value ?? "true" };
    });
    const bad = entries.findIndex(({ name }) => !NAME.test(name));
    if (bad >= 0)
      return reject(context, `has no flag name in entry ${bad + 1}. Write each flag as one string, "--name=value".`);
    const all = flagsFromEntries(entries);
    const long = all.find((flag) => Buffer.byteLength(flag) > MOST_BYTES);
    return long ? reject(context, `has a --${flagName(long)} of over 100 KiB. Put its value in a file.`) : all;
  });
