// zod's containers, changed so that any child may be unknown in a preview, and an optional child may be null.
import { closest, distance } from "fastest-levenshtein";
import { z } from "zod";
import { mapValues } from "../values/objects";
import { hasUnknown, UNKNOWN } from "../values/unknown";

type Shape = Record<string, z.ZodType>;
type Optional<S extends Shape> = { [K in keyof S]: z.ZodOptional<S[K]> };

/** Also accepts UNKNOWN. The type does not say so, since only check and diff meet unknowns, and they test for them. */
export const input = <S extends z.ZodType>(schema: S): S => z.union([z.literal(UNKNOWN), schema]) as unknown as S;

/** The choice that `word` is probably a typo of. */
export function nearest(word: string, choices: readonly string[]): string | undefined {
  const lower = word.toLowerCase();
  const near = closest(
    lower,
    choices.map((choice) => choice.toLowerCase()),
  );
  const isNear = distance(lower, near) <= Math.max(2, word.length / 3) || near.includes(lower) || lower.includes(near);
  return isNear ? choices.find((choice) => choice.toLowerCase() === near) : undefined;
}

export function suggest(word: string, choices: readonly string[]): string {
  const meant = nearest(word, choices);
  return meant ? `Did you mean "${meant}"?` : `Use one of: ${choices.join(", ")}.`;
}

export function object<O extends Shape, R extends Shape = Record<never, never>>(
  optional: O,
  required?: R,
): z.ZodObject<Optional<O> & R, z.core.$strict> {
  const shape: Shape = {
    ...mapValues(required ?? {}, input),
    ...mapValues(optional, (s) => input(s).nullish()),
  };
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? issue.keys.map((key) => `has an unknown key "${key}". ${suggest(key, Object.keys(shape))}`).join(" It also ")
        : undefined,
  }) as unknown as z.ZodObject<Optional<O> & R, z.core.$strict>;
}

/** An object whose `required` keys may come from different layers. config/required.ts checks them once those are merged. */
export const mergedObject = <O extends Shape, R extends Shape>(
  optional: O,
  required: R,
): z.ZodObject<Optional<O> & R, z.core.$strict> =>
  object({ ...required, ...optional }) as unknown as z.ZodObject<Optional<O> & R, z.core.$strict>;

export const list = <S extends z.ZodType>(item: S): z.ZodArray<S> => z.array(input(item));

/** A refinement that rejects duplicate keys in a list. Items that a preview does not know yet are skipped. */
export const distinctBy =
  <T>(keyOf: (item: T) => string) =>
  (items: T[]): boolean => {
    const keys = items.filter((item) => !hasUnknown(item)).map(keyOf);
    return new Set(keys).size === keys.length;
  };

/** Accepts null values, which remove a key from a weaker layer. Merging drops them, so the type leaves null out. */
export const dict = <S extends z.ZodType>(
  key: z.ZodType<string, string>,
  value: S,
): z.ZodType<Record<string, z.output<S>>> =>
  z.record(key, input(value).nullish()) as z.ZodType<Record<string, z.output<S>>>;

/** Reports `message` as an issue. A transform returns the result in place of a value. */
export function reject(context: z.RefinementCtx, message: string): never {
  context.addIssue({ code: "custom", message });
  return z.NEVER;
}

export const oneOf = <const T extends readonly string[]>(choices: T): z.ZodType<T[number], string> =>
  z
    .string()
    .trim()
    .transform((word, context) =>
      choices.includes(word) ? word : reject(context, `cannot be "${word}". ${suggest(word, choices)}`),
    )
    .meta({ enum: [...choices] });
