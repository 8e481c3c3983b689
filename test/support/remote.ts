import { expect } from "chai";
import type { Ssh } from "../../provider/config/schema/ssh";
import type { Target } from "../../provider/ssh/connection";
import { Remote } from "../../provider/runtime/remote";
import type { Script } from "../../provider/scripts/script";
import { h1 } from "../lab/host";
import { privateKey } from "../lab/lab";

/** By default h1, as `ops`. What it reports goes into `reports`. */
export function remote(ssh: Ssh = {}, reports: string[] = [], connect = "30s", target: Partial<Target> = {}) {
  const report = (text: string) => Promise.resolve(void reports.push(text));
  const task = { timeouts: { connect, retry: "30s", command: "1m" }, hasChanged: false, report, warn: report };
  const login = { user: "ops", privateKey: privateKey(), ...ssh };
  return new Remote(task, "h1", { address: h1.address, ssh: login, ...target });
}

export const failure = (promise: Promise<unknown>) =>
  promise.then(
    () => expect.fail("It should have failed."),
    (error: Error) => error,
  );

export const job = (script: Script) => ({ name: "test", purpose: "do the job", script });
