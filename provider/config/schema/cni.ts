import type { z } from "zod";
import { object, oneOf } from "./builders";
import { flag, integer } from "./values";

export const cniSchema = object(
  { mode: oneOf(["vxlan", "direct"]), mtu: integer(576, 65535), masquerade: flag },
  { plugin: oneOf(["bridge"]) },
);
export type CniArgs = z.output<typeof cniSchema>;
