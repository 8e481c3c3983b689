export type Bag = Record<string, unknown>;

export const isBag = (value: unknown): value is Bag =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** `T` narrowed to `Keys`, all of which are present. */
export type Filled<T, Keys extends keyof NonNullable<T>> = Required<Pick<NonNullable<T>, Keys>>;

/** `Object.keys`, for an object that has no keys beyond those of its type. */
export const keysOf = <T extends object>(bag: T): (keyof T & string)[] => Object.keys(bag) as (keyof T & string)[];

type Entry<T> = [keyof T & string, Required<T>[keyof T]];

/** `Object.entries`, for an object that has no keys beyond those of its type, and no undefined values. */
export const entriesOf = <T extends object>(bag: T): Entry<T>[] => Object.entries(bag) as Entry<T>[];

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

/** The string at `path`, or undefined if there is none. */
export function textAt(root: unknown, path: readonly string[]): string | undefined {
  const value = valueAt(root, path);
  return typeof value === "string" ? value : undefined;
}

export const unique = <T>(items: Iterable<T>): T[] => [...new Set(items)];

/** Drops `undefined` values: Pulumi's state cannot hold them, so they would show up as differences from it. */
export const asJson = <T>(value: T): T => JSON.parse(JSON.stringify(value)) as T;

/** The value of `key`, which is made and stored if the map lacks it. */
export function entryOf<K, V>(map: Map<K, V>, key: K, make: () => V): V {
  const value = map.get(key) ?? make();
  map.set(key, value);
  return value;
}
