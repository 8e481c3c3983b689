// The root shells of one connection, each reused until the connection ends.
import { Semaphore } from "async-mutex";
import type { Client } from "ssh2";
import type { Script } from "../scripts/script";
import { RootShell, SessionRefusedError } from "./root-shell";
import { Shell } from "./shell";
import type { Result } from "./transport";

/** sshd allows 10 sessions by default. The host lock takes one more, and a closed one lingers for a moment. */
const MOST_AT_ONCE = 7;

export class Shells {
  private readonly turns = new Semaphore(MOST_AT_ONCE);
  private width = MOST_AT_ONCE;
  private readonly idle = new WeakMap<Client, Shell[]>();

  constructor(private readonly rootShell: RootShell) {}

  run(where: string, client: Client, script: Script): Promise<Result> {
    return this.turns.runExclusive(async () => {
      const shell = await this.take(where, client);
      return shell.run(where, script).finally(() => this.giveBack(client, shell));
    });
  }

  async take(where: string, client: Client): Promise<Shell> {
    const [shell, ...others] = (this.idle.get(client) ?? []).filter(({ isOpen }) => isOpen);
    this.idle.set(client, others);
    try {
      return shell ?? new Shell(await this.rootShell.open(where, client), this.rootShell);
    } catch (error) {
      if (error instanceof SessionRefusedError) this.narrow();
      throw error;
    }
  }

  giveBack(client: Client, shell: Shell): void {
    this.idle.set(client, [...(this.idle.get(client) ?? []), shell]);
  }

  /** Runs one shell fewer at a time, for an sshd with a low MaxSessions. */
  private narrow(): void {
    if (this.width === 1) return;
    this.width--;
    this.turns.setValue(this.turns.getValue() - 1);
  }
}
