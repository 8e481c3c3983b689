// What each control plane knows of a move of the endpoint that has not ended.
import { z } from "zod";

export const endpointMoveSchema = z.object({
  /** The earlier endpoints, whose hosts stay in the API server's certificate meanwhile. */
  former: z.array(z.object({ host: z.string(), port: z.number() })),
  /** The server that all nodes use by now. Only the old way is left to take down. */
  switchedTo: z.string().optional(),
});
export type EndpointMoveRecord = z.output<typeof endpointMoveSchema>;
