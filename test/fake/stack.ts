// A Pulumi stack on fake hosts. The provider is the real one, from its adapter down to its Transport.
import { Secrets } from "../../provider/redaction";
import { providersOf } from "../../provider/resources/providers";
import { Run } from "../../provider/runtime/run";
import { noAnswer } from "../../provider/ssh/dial";
import type { HostLink, Transport } from "../../provider/ssh/transport";
import { FakeClock } from "./clock";
import { Engine, type Program, type Providers, type State } from "./engine";
import { execute, type MayRead } from "./shell";
import { type FakeHost, hostOf, newWorld, type World } from "./world";

export interface Faults {
  /** Called after each script has had its effect. If it returns true, the run is killed there. */
  killsAfter?: (script: string) => boolean;
  mayRead?: MayRead;
}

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

  private async withEngine(action: (engine: Engine) => Promise<void>): Promise<string[]> {
    const [clock, kill, { killsAfter, mayRead = () => true }] = [
      new FakeClock(this.world),
      new AbortController(),
      this.faults,
    ];
    const linkTo = (host: FakeHost): HostLink => ({
      open: (where) =>
        host.isUp
          ? Promise.resolve({
              takeLock: () => Promise.resolve(true),
              forward: () => Promise.reject(new Error("sshd forbids forwarding.")),
              // Like an sshd that forbids forwarding, so the provider calls curl.
              request: () => Promise.resolve("unavailable"),
              execute: ({ text }) => {
                clock.noteActivity();
                this.scripts.push(text);
                const result = execute(this.world, host, text, mayRead);
                if (killsAfter?.(text)) kill.abort();
                return Promise.resolve(result);
              },
            })
          : Promise.reject(noAnswer(where, "no answer")),
      pinKeys: () => ({ hostKey: `ssh-ed25519 AAAA${host.name}`, bastionKeys: undefined }),
      useLock: () => () => undefined,
    });
    const links = new Map(this.world.hosts.map((host) => [host.ip, linkTo(host)]));
    const transport: Transport = { linkTo: ({ address }) => links.get(address)!, close: () => Promise.resolve() };
    const providers = providersOf(new Run({ transport, clock, secrets: new Secrets(), signal: kill.signal }), {
      connect: () => undefined,
      status: () => Promise.resolve(),
      inform: () => Promise.resolve(),
      warn: (_urn, text) => Promise.resolve(void this.warnings.push(text)),
    });
    const start = this.world.events.length;
    this.faults = {};
    await action(new Engine(this.state, ((kind) => providers[kind]) as Providers, () => kill.signal.aborted)).finally(
      () => kill.abort(),
    );
    return this.world.events.slice(start);
  }
}
