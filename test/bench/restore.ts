// The time from the edit `restore.from.survivor` to an API that answers.
import { h1, h2, h3 } from "../lab/host";
import { bootHosts, startLab } from "../lab/lab";
import { eventually } from "../lab/wait";
import { Scenario } from "../support/scenario";
import { Stack } from "../support/stack";
import { type Timing, timed } from "./report";

/** Two of three control planes are destroyed, and the third has lost power and booted. */
export async function timeRestore(): Promise<Timing> {
  await startLab();
  await bootHosts(3);
  const lab = new Scenario();
  lab.stack = await Stack.create();
  try {
    await lab.up({ controlPlanes: { a: h1, b: h2, c: h3 } });
    await Promise.all([h1.destroy(), h2.destroy(), h3.reboot()]);
    await h3.booted();
    const restore = { id: "outage", from: { survivor: true } };
    let run!: Promise<string>;
    const timing = await timed(() => {
      run = lab.up({ cluster: { restore }, controlPlanes: { c: h3 } });
      const isReady = () => h3.succeeds("curl -fsk -m 1 https://127.0.0.1:6443/readyz");
      return Promise.race([eventually("the API", isReady, 600), run]);
    });
    await run;
    return timing;
  } finally {
    lab.stack.remove();
  }
}
