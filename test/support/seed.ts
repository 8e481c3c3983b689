import fc from "fast-check";

/** So that a failure can be repeated. */
const seed = 20261225;

export const holds = <T>(property: fc.IProperty<T>) => fc.assert(property, { seed, numRuns: 200 });
export const samples = <T>(arbitrary: fc.Arbitrary<T>, numRuns: number) => fc.sample(arbitrary, { seed, numRuns });

/** Text that tends to escape from quotes. */
export const awkwardText = fc.string({
  unit: fc.oneof(fc.constantFrom(..."'\"`$\\%{}()!#*;&|<> \n\t:-"), fc.constantFrom("on", "0755", "$(x)", "é", "a")),
  maxLength: 20,
});
