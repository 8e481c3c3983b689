import { expect } from "chai";
import type { Ssh } from "../../provider/config/schema/ssh";
import { Remote } from "../../provider/runtime/remote";
import type { Script } from "../../provider/scripts/script";
import type { Target } from "../../provider/ssh/transport";
import { h1 } from "../lab/host";
import { privateKey } from "../lab/lab";
import { newRun, taskIn } from "./run";

const run = newRun();

export const closeConnections = () => run.transport.close();

/** By default h1, as `ops`. What it reports goes into `reports`. */
export function remote(ssh: Ssh = {}, reports: string[] = [], connect = "30s", target: Partial<Target> = {}) {
  const login = { user: "ops", privateKey: privateKey(), ...ssh };
  return new Remote(taskIn(run, reports, connect), "h1", { address: h1.address, ssh: login, ...target });
}

export const failure = (promise: Promise<unknown>) =>
  promise.then(
    () => expect.fail("It should have failed."),
    (error: Error) => error,
  );

export const job = (script: Script) => ({ name: "test", purpose: "do the job", script });
