import fc from "fast-check";

/** Seeded, so that a failure can be repeated. */
export const holds = <T>(property: fc.IProperty<T>) => fc.assert(property, { seed: 20261225, numRuns: 200 });

/** Text that tends to escape from quotes. */
export const awkwardText = fc.string({
  unit: fc.oneof(fc.constantFrom(..."'\"`$\\%{}()!#*;&|<> \n\t:-"), fc.constantFrom("on", "0755", "$(x)", "é", "a")),
  maxLength: 20,
});
