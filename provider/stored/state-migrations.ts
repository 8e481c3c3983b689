// Reads the state of earlier releases as today's. The sentences here are what those releases stored, and can never change.
import { ADMIN_PREFIX } from "./credentials";
import { type Kind, progressSchema } from "./state";

type State = Record<string, unknown>;

/** Releases up to 0.2.0 kept what was left to do only as the sentences in `pending`. */
const CODES_IN_PENDING: Partial<Record<Kind, (pending: string[]) => State>> = {
  Cluster: (pending) => ({
    needs: [
      ...(pending.some((line) => /^etcd (on .* is fragmented|has raised its NOSPACE)/.test(line))
        ? ["defragment"]
        : []),
      ...(pending.includes("the move of its endpoint is unfinished") ? ["endpoint"] : []),
    ],
  }),
  ControlPlaneNode: nodeCodes,
  WorkerNode: nodeCodes,
  CniConfig: (pending) => ({
    missedNodes: pending.flatMap((line) => /^(.*) missed changes to its network$/.exec(line)?.[1] ?? []),
  }),
  Addon: (pending) => ({
    isPruneDeferred: pending.includes("objects that have left its manifests are not deleted yet"),
  }),
  Fleet: (pending) => ({ areKubeletsUnverified: pending.includes("the API servers do not verify kubelets yet") }),
};

function nodeCodes(pending: string[]): State {
  return { needs: pending.includes("it is not in the cluster") ? ["rejoin"] : [] };
}

export function migratedState(kind: Kind, state: State): State {
  const { pending } = progressSchema.parse(state);
  const codes = Object.entries((pending && CODES_IN_PENDING[kind]?.(pending)) ?? {});
  return {
    ...Object.fromEntries(codes.filter(([, code]) => (Array.isArray(code) ? code.length > 0 : code))),
    ...state,
  };
}

/** Release 0.1.0 stored the words of its preview as an input. */
export const FORMER_INPUTS = ["plan"];

/**
 * The administrator's name, in a state from before administrators had names of their own. Release 0.1.0 issued its
 * kubeconfig to "pulumi-admin", through a group, and so only a new CA ends that one.
 */
export const firstAdminOf = (clusterId: string): string => ADMIN_PREFIX + clusterId.slice(-12);
