import { join } from "node:path";
import { attempt } from "../lab/exec";
import { CHECKOUT } from "../lab/settings";
import { Stack } from "./stack";

export const MAIN = join(CHECKOUT, "dist/sdk/cli/main.js");

export const cli = (...args: string[]) =>
  attempt([process.execPath, MAIN, ...args], { env: { PATH: process.env.PATH } });

/** In a stack's folder, with its environment. */
export const cliIn = ({ dir, env }: Stack, ...args: string[]) =>
  attempt([process.execPath, MAIN, ...args], { cwd: dir, env });
