import { z } from "zod";

/** Undefined if `text` is not JSON, or does not fit `schema`. */
export function parseJson<T>(schema: z.ZodType<T>, text: string): T | undefined {
  try {
    return schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}

export const strings = z.array(z.string());

/** Settings that belong to another program, such as kubeadm or the kubelet, which validates them. */
export const foreignSettings = z.record(z.string(), z.unknown());

/** Checks that a value has `shape`, and passes it on whole and in its order, as the richer type `T`. */
export const shaped = <T>(shape: z.ZodType): z.ZodType<T> => z.custom<T>((value) => shape.safeParse(value).success);
