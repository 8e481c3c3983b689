export type Bag = Record<string, unknown>;

export const isBag = (value: unknown): value is Bag =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export function mapValues<T, U>(bag: Record<string, T>, change: (value: T, key: string) => U): Record<string, U> {
  return Object.fromEntries(Object.entries(bag).map(([key, value]) => [key, change(value, key)]));
}

export function pick<T extends object, K extends keyof T>(bag: T, keys: readonly K[]): Pick<T, K> {
  return Object.fromEntries(keys.filter((key) => bag[key] !== undefined).map((key) => [key, bag[key]])) as Pick<T, K>;
}

export function omit<T extends object, K extends keyof T>(bag: T, keys: readonly K[]): Omit<T, K> {
  return Object.fromEntries(Object.entries(bag).filter(([key]) => !keys.includes(key as K))) as Omit<T, K>;
}

export const valueAt = (root: unknown, path: readonly string[]): unknown =>
  path.reduce((value, key) => (typeof value === "object" && value !== null ? (value as Bag)[key] : undefined), root);

export const unique = <T>(items: Iterable<T>): T[] => [...new Set(items)];

/** Drops `undefined` values: Pulumi's state cannot hold them, so they would show up as differences from it. */
export const asJson = <T>(value: T): T => JSON.parse(JSON.stringify(value)) as T;

/** The value of `key`, which is made and stored if the map lacks it. */
export function entryOf<K, V>(map: Map<K, V>, key: K, make: () => V): V {
  const value = map.get(key) ?? make();
  map.set(key, value);
  return value;
}
