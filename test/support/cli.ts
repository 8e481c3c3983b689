import { join } from "node:path";
import { attempt } from "../lab/exec";
import { CHECKOUT } from "../lab/settings";

export const cli = (...args: string[]) =>
  attempt([process.execPath, join(CHECKOUT, "dist/sdk/cli/main.js"), ...args], { env: { PATH: process.env.PATH } });
