// calico-node reads its variables only to create its pool, so a later change of encapsulation must go to the pool itself.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { Api } from "../../clients/kubernetes";
import { calicoModes } from "../../config/render/upstream-networks";
import type { Encapsulation } from "../../config/schema/cni";
import { OWNED_ANNOTATION } from "../../stored/names";

const POOL = "/apis/crd.projectcalico.org/v1/ippools/default-ipv4-ippool";

const poolSchema = z.object({
  metadata: z.object({ annotations: z.record(z.string(), z.string()).default({}) }),
  spec: z.object({ ipipMode: z.string().default("Never"), vxlanMode: z.string().default("Never") }),
});

export interface CalicoPool {
  /** Undefined if the pool is to stay as it is: it is right, or no program has set it. */
  due?: Encapsulation;
  usesVxlan: boolean;
}

/** A pool that the program has set, and no longer does, goes back to upstream's default. */
export async function calicoPoolOf(api: Api, encapsulation: Encapsulation | undefined): Promise<CalicoPool> {
  const pool = await api.get(POOL, poolSchema);
  const wanted = encapsulation ?? (pool?.metadata.annotations[OWNED_ANNOTATION] ? "IPIP" : undefined);
  return {
    due: pool && wanted && !isDeepStrictEqual(pool.spec, calicoModes(wanted)) ? wanted : undefined,
    usesVxlan: !!pool && pool.spec.vxlanMode !== "Never",
  };
}

/** With `encapsulation` unset, the pool is ours no longer. */
export async function setCalicoPool(api: Api, encapsulation: Encapsulation | undefined): Promise<void> {
  const metadata = { annotations: { [OWNED_ANNOTATION]: encapsulation ? "encapsulation" : null } };
  await api.request({
    method: "PATCH",
    path: POOL,
    body: { metadata, spec: calicoModes(encapsulation ?? "IPIP") },
    expects: [404],
  });
}
