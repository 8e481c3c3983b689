// A Pulumi stack on fake hosts. The provider is the real one, from its adapter down to its Transport.
import { Secrets } from "../../provider/redaction";
import { providersOf } from "../../provider/resources/providers";
import { exportSchema, storedClusters } from "../../provider/resources/stored-clusters";
import { Run } from "../../provider/runtime/run";
import { noAnswer } from "../../provider/ssh/dial";
import type { HostLink, Transport } from "../../provider/ssh/transport";
import { typeToken } from "../../provider/stored/state";
import { reportOn } from "../../sdk/cli/status";
import { FakeClock } from "./clock";
import { Engine, type Program, type Providers, type State } from "./engine";
import { leaseCall, pastGuard } from "./lease";
import { execute, type MayRead } from "./shell";
import { type FakeHost, hostOf, newWorld, type World } from "./world";

export interface Faults {
  /** Called after each script has had its effect. If it returns true, the run is killed there. */
  killsAfter?: (script: string) => boolean;
  mayRead?: MayRead;
  /** Called before each script is sent. The whole run is suspended until the promise that it returns has settled. */
  suspendsBefore?: (script: string) => Promise<unknown> | undefined;
}

const silently = () => Promise.resolve();

export class FakeStack {
  /** Every script that a host has been sent. */
  readonly scripts: string[] = [];
  readonly warnings: string[] = [];
  /** They apply to the next run only. */
  faults: Faults = {};

  constructor(
    readonly world: World = newWorld(5),
    public state: State = [],
  ) {}

  /** The same hosts and state, on which a test can go its own way. */
  clone(): FakeStack {
    return new FakeStack({ ...structuredClone(this.world), events: [] }, structuredClone(this.state));
  }

  host(name: string): FakeHost {
    return hostOf(this.world, name);
  }

  /** Each of these three returns the events of its run. */
  up(program: Program): Promise<string[]> {
    return this.withEngine((engine) => engine.up(program));
  }

  destroy(isTarget?: (urn: string) => boolean): Promise<string[]> {
    return this.withEngine((engine) => engine.destroy(isTarget));
  }

  refresh(): Promise<string[]> {
    return this.withEngine((engine) => engine.refresh());
  }

  loseState(): void {
    this.state = [];
  }

  /** All that a preview prints, on its rows and below them. */
  async preview(program: Program): Promise<string[]> {
    const printed: string[] = [];
    const print = (_urn: string, text: string) => Promise.resolve(void printed.push(text));
    await this.withRun((run) => {
      const providers = providersOf(run, { connect: () => undefined, status: print, inform: print, warn: print });
      return new Engine(this.state, ((kind) => providers[kind]) as Providers, () => false, true).up(program);
    });
    return printed;
  }

  /** The lines of a preview's summary. */
  async summary(program: Program): Promise<string[]> {
    return (await this.preview(program))
      .filter((text) => text.startsWith('Cluster "'))
      .flatMap((text) => text.split("\n"))
      .map((line) => line.trim());
  }

  /** The problems that `status` finds, such as "w: kubelet is stopped". Drift is left out, as the fake's certificates never fit. */
  problems(): Promise<string[]> {
    return this.withRun(async (run) => {
      const resources = this.state.map((resource) => ({ ...resource, type: typeToken(resource.kind) }));
      const [stored] = storedClusters(exportSchema.parse({ deployment: { resources } }), run.secrets);
      const timeouts = { connect: "1s", retry: "1s", command: "1m" };
      const task = {
        run,
        timeouts,
        slowness: 1,
        hasChanged: false,
        report: silently,
        reportStep: silently,
        warn: silently,
      };
      const { problems } = await reportOn(task, stored!);
      return problems
        .filter(({ problem }) => problem !== "differs from the program")
        .map(({ where, problem }) => `${where.replace(/ \(.*/, "")}: ${problem}`);
    });
  }

  private async withEngine(action: (engine: Engine) => Promise<void>): Promise<string[]> {
    const start = this.world.events.length;
    await this.withRun((run, signal) => {
      const providers = providersOf(run, {
        connect: () => undefined,
        status: silently,
        inform: silently,
        warn: (_urn, text) => Promise.resolve(void this.warnings.push(text)),
      });
      return action(new Engine(this.state, ((kind) => providers[kind]) as Providers, () => signal.aborted));
    });
    return this.world.events.slice(start);
  }

  private withRun<T>(action: (run: Run, signal: AbortSignal) => Promise<T>): Promise<T> {
    const [clock, kill, { killsAfter, suspendsBefore, mayRead = () => true }] = [
      new FakeClock(this.world),
      new AbortController(),
      this.faults,
    ];
    let suspension: Promise<unknown> | undefined;
    const send = async (host: FakeHost, text: string) => {
      suspension ??= clock.stopDuring(suspendsBefore?.(text));
      if (suspension) await suspension;
      clock.noteActivity();
      if (host.hangs) return new Promise<never>(() => undefined);
      const script = pastGuard(host, text);
      if (typeof script !== "string") return script;
      const ofLease = leaseCall(this.world, host, script, () => !kill.signal.aborted);
      if (ofLease) return ofLease;
      this.scripts.push(script);
      const hadPower = !host.beforeTransaction;
      const result = execute(this.world, host, script, mayRead);
      if (killsAfter?.(script) || (hadPower && host.beforeTransaction)) kill.abort();
      return result;
    };
    const linkTo = (host: FakeHost): HostLink => ({
      open: (where) =>
        host.isUp
          ? Promise.resolve({
              takeLock: () => Promise.resolve(true),
              forward: () => Promise.reject(new Error("sshd forbids forwarding.")),
              // Like an sshd that forbids forwarding, so the provider calls curl.
              request: () => Promise.resolve("unavailable"),
              execute: ({ text }) => send(host, text),
            })
          : Promise.reject(noAnswer(where, "no answer")),
      pinKeys: () => ({ hostKey: `ssh-ed25519 AAAA${host.name}`, bastionKeys: undefined }),
      useLock: () => () => undefined,
    });
    const links = new Map(this.world.hosts.map((host) => [host.ip, linkTo(host)]));
    const transport: Transport = { linkTo: ({ address }) => links.get(address)!, close: () => Promise.resolve() };
    this.faults = {};
    this.world.now += 1000;
    const run = new Run({ transport, clock, secrets: new Secrets(), signal: kill.signal });
    return action(run, kill.signal).finally(() => kill.abort());
  }
}
