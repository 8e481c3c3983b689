import ipaddr from "ipaddr.js";
import semverParse from "semver/functions/parse";
import { isIP, isIPv4 } from "node:net";
import { z } from "zod";
import {
  canonical,
  type Family,
  familyOf,
  isDnsName,
  isHost,
  joinHostPort,
  networkAddress,
  prefixLength,
  splitHostPort,
} from "../values/addresses";
import { isOneLine } from "../values/credentials";
import { isDuration } from "../values/duration";
import { hasUnknown } from "../values/unknown";
import { NEWEST_MINOR, OLDEST_MINOR } from "../values/versions";
import { list, object, reject } from "./builders";

/** A trimmed string that must pass `test`. The error is the quoted value followed by `fix`. */
export const checked = (test: (text: string) => boolean, fix: string): z.ZodString =>
  z
    .string()
    .trim()
    .refine(test, { error: ({ input }) => `${JSON.stringify(input)} ${fix}` });

export const word = z.string().trim().min(1, "is empty. Give a value, or leave it out.");

/** Text that ends up in a file or a process's environment, where NUL cannot go. */
export const text = z.string().refine((value) => !value.includes("\0"), "holds a NUL character. Remove it.");

/** YAML turns unquoted words into numbers and booleans. Integers convert back to text exactly, but 1.10 does not. */
export const scalar = z
  .union([text, z.number(), z.boolean()], { error: "must be a string." })
  .transform((value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value)
      ? reject(context, `is the number ${value}, which may have lost digits (1.10 reads as 1.1). Put it in quotes.`)
      : String(value),
  );

export const flag = z.union([z.boolean(), z.stringbool()], { error: "must be true or false." });

export function integer(min: number, max: number): z.ZodType<number> {
  const error = `must be a whole number from ${min} to ${max}.`;
  return z
    .union(
      [
        z.number(),
        z
          .string()
          .regex(/^\s*\d+\s*$/, error)
          .transform(Number),
      ],
      { error },
    )
    .refine((value) => Number.isInteger(value) && value >= min && value <= max, error);
}

export const duration = z
  .string({ error: 'must be a duration with a unit, such as "90s" or "1h30m".' })
  .pipe(checked(isDuration, 'is no duration. Give a unit, as in "90s" or "1h30m".'));

export const version = z
  .union([z.string(), z.number()], { error: 'must be a version such as "1.37.2".' })
  .transform((given, context) => {
    if (typeof given === "number") {
      return reject(
        context,
        `is the number ${given}, as YAML reads an unquoted 1.30 as 1.3. Write all three parts, such as "1.37.2".`,
      );
    }
    const parsed = semverParse(given.trim().toLowerCase());
    if (!parsed) return reject(context, `"${given}" is not a full version. Write all three parts, such as "1.37.2".`);
    if (parsed.major !== 1 || parsed.minor < OLDEST_MINOR || parsed.minor > NEWEST_MINOR) {
      return reject(
        context,
        `${parsed.version} is not supported. Choose a release from 1.${OLDEST_MINOR} to 1.${NEWEST_MINOR}.`,
      );
    }
    return parsed.version;
  });

/** The version of anything but Kubernetes. */
export const release = z
  .string({ error: 'must be a version in quotes, with all three parts, such as "2.1.4".' })
  .pipe(
    checked(
      (given) => /^v?\d+\.\d+\.\d+$/.test(given),
      'is not a full version. Write all three parts, such as "2.1.4".',
    ),
  )
  .transform((given) => given.replace(/^v/, ""));

export const host = z
  .string()
  .toLowerCase()
  .overwrite((given) => given.replace(/^\s*\[(.*:.*)\]\s*$/, "$1"))
  .pipe(
    checked(
      isHost,
      "is not an address or a DNS name. Give that alone: a user goes in ssh.user, and a port in ssh.port.",
    ),
  );

/** `letters` matches what may stand for a letter. */
export const dnsNameWith = (letters?: RegExp): z.ZodType<string, string> =>
  z
    .string()
    .toLowerCase()
    .pipe(
      checked(
        (name) => isDnsName(letters ? name.replace(letters, "a") : name),
        "is not a DNS name. Use letters, digits, dashes and dots.",
      ),
    );

export const dnsName = dnsNameWith();

export const ipAddress = checked((value) => isIP(value) !== 0, 'is not an IP address. Write one such as "192.0.2.10".');
export const ipv4Address = checked(
  isIPv4,
  'is not an IPv4 address. Write one such as "192.0.2.10", with no prefix length.',
);

export const hostPort = word.transform((given, context) => {
  const parsed = splitHostPort(given);
  return parsed
    ? joinHostPort(parsed)
    : reject(context, `"${given}" is not a name and port. Write it as "api.example.com:6443".`);
});

export const url = (...schemes: string[]): z.ZodString =>
  z
    .string()
    .trim()
    .refine(
      (value) => URL.canParse(value) && !/\s/.test(value) && schemes.includes(new URL(value).protocol.slice(0, -1)),
      `must be a URL that starts with ${schemes.map((scheme) => `${scheme}://`).join(" or ")}.`,
    );

/** The widest and narrowest prefix length of each family. */
type Lengths = Record<Family, [number, number]>;

const subnet = (lengths: Lengths): z.ZodType<string> =>
  word.transform((cidr, context) => {
    if (!ipaddr.IPv6.isValidCIDR(cidr) && !ipaddr.IPv4.isValidCIDRFourPartDecimal(cidr)) {
      return reject(
        context,
        `"${cidr}" is not a subnet. Write an address and a prefix length, such as "10.244.0.0/16".`,
      );
    }
    const [length, [widest, narrowest]] = [prefixLength(cidr), lengths[familyOf(cidr)]];
    const network = `${networkAddress(cidr)}/${length}`;
    if (networkAddress(cidr) !== canonical(cidr.slice(0, cidr.indexOf("/"))))
      return reject(context, `"${cidr}" does not start at its range's first address. Write "${network}".`);
    if (length < widest || length > narrowest)
      return reject(context, `"${cidr}" must be from /${widest} to /${narrowest}.`);
    return network;
  });

/** A single value, or one for each IP family, given as a list or separated by a comma. */
const perFamily = (item: z.ZodType<string>, example: string): z.ZodType<string[]> =>
  z
    .union([z.string().transform((given) => given.split(",")), z.array(z.unknown())], {
      error: `must be a string such as "${example}".`,
    })
    .pipe(
      list(item).refine(
        (items) => hasUnknown(items) || (items.length > 0 && new Set(items.map(familyOf)).size === items.length),
        "must hold one value, or one for IPv4 and one for IPv6.",
      ),
    );

export const subnets = (lengths: Lengths): z.ZodType<string[]> => perFamily(subnet(lengths), "10.244.0.0/16");

export const nodeAddresses = perFamily(
  ipAddress.transform((address) => canonical(address)),
  "192.0.2.10",
);

export const budget = (least: number): z.ZodType<number | string> =>
  z
    .preprocess(
      (given) => (typeof given === "string" && /^\s*\d+\s*$/.test(given) ? Number(given) : given),
      z.union(
        [
          z
            .string()
            .transform((given) => given.replace(/\s/g, ""))
            .refine(
              (given) => /^(100|[1-9]?\d)%$/.test(given) && parseInt(given) >= least,
              'must be a count, or a percentage such as "25%".',
            ),
          integer(least, 5000),
        ],
        { error: `must be a count from ${least}, or a percentage such as "25%".` },
      ),
    )
    .meta({ anyOf: [{ type: "integer" }, { type: "string" }] });

/** A script saved on Windows would otherwise end each command's last word in a carriage return. */
export const script = text.transform((given) => given.replaceAll("\r\n", "\n"));

export const environmentName = checked(
  (name) => /^[A-Za-z_]\w*$/.test(name),
  "is not a variable name. Use letters, digits and _.",
);

export const credential = z.union([z.string().min(1, "is empty."), object({}, { env: environmentName })], {
  error: 'must be a string, or { env: "NAME" }.',
});

export const password = credential.refine(
  (given) => typeof given !== "string" || isOneLine(given),
  "must be one line, with no NUL character.",
);

export const pem = (label: string): z.ZodType<string> =>
  z
    .string()
    .refine(
      (given) => given.includes(`${label}-----`),
      `must be the text of a PEM ${label.toLowerCase()}, not a path or base64.`,
    )
    .transform((given) => `${given.replaceAll("\r\n", "\n").trim()}\n`);
