import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { hasStopped, killContainer, RUNC, startContainer } from "./container";
import { attempt, bash, exec } from "./exec";
import { plugIn, setConnected, unplug } from "./network";
import { BARE_ROOT, NETWORK, RUN_DIR } from "./settings";
import { eventually } from "./wait";

export const HOSTS_DIR = join(RUN_DIR, "hosts");

/** Machine-wide files that the kubelet writes or reads. Each host gets plain files in their place. */
const PRIVATE_PROC_FILES = [
  "sys/vm/overcommit_memory",
  "sys/vm/panic_on_oom",
  "sys/kernel/panic",
  "sys/kernel/panic_on_oops",
  "sys/kernel/keys/root_maxkeys",
  "sys/kernel/keys/root_maxbytes",
  "swaps",
];
const INIT = `#!/bin/sh -e
for file in ${PRIVATE_PROC_FILES.join(" ")}; do mount --bind /.proc/$file /proc/$file; done
mount --make-rshared /
exec /sbin/init
`;

/** A machine with systemd, sshd and the sudo user `ops`, and no container software. */
export class LabHost {
  readonly name: string;
  readonly address: string;
  private readonly dir: string;

  constructor(index: number) {
    this.name = `h${index}`;
    this.address = `${NETWORK}.${10 + index}`;
    this.dir = join(HOSTS_DIR, this.name);
  }

  get hostKey(): string {
    return readFileSync(join(this.dir, "root/etc/ssh/ssh_host_ed25519_key.pub"), "utf8").trim();
  }

  /** Gives the host a new disk and boots it. Like a cloud's API, it returns before sshd is up. */
  async create(image = BARE_ROOT): Promise<this> {
    await bash(
      `dir=$1 bare=$2 name=$3 address=$4 init=$5; shift 5
      mkdir -p "$dir"/{upper,work,root,var,proc}; cd "$dir"
      mount -t overlay overlay -o "lowerdir=$bare,upperdir=$dir/upper,workdir=$dir/work" root
      # containerd's overlay snapshots cannot sit on an overlay.
      cp -a "$bare/var/." var/
      echo $name >root/etc/hostname; printf '127.0.0.1 localhost\n%s %s\n' $address $name >root/etc/hosts
      ssh-keygen -q -t ed25519 -N '' -C '' -f root/etc/ssh/ssh_host_ed25519_key
      for file; do mkdir -p "$(dirname proc/$file)"; sed -n 1p /proc/$file >proc/$file; done
      printf %s "$init" >root/sbin/lab-init; chmod +x root/sbin/lab-init`,
      ...[this.dir, image, this.name, this.address, INIT, ...PRIVATE_PROC_FILES],
    );
    await this.boot();
    return this;
  }

  async boot(): Promise<void> {
    await plugIn(this.name, this.address);
    await startContainer({
      name: this.name,
      bundle: this.dir,
      root: "root",
      args: ["/sbin/lab-init"],
      binds: { "/var": join(this.dir, "var"), "/.proc": join(this.dir, "proc"), "/dev/kmsg": "/dev/null" },
    });
  }

  async booted(): Promise<void> {
    await eventually(`${this.name} to boot`, () => this.succeeds("systemctl is-active ssh"));
  }

  /** Cuts the power. The link goes first, so no peer hears a connection close; links and rules are lost. */
  async kill(): Promise<void> {
    await unplug(this.name);
    await killContainer(this.name);
  }

  async reboot(): Promise<void> {
    await this.kill();
    await this.boot();
  }

  /** Stands for its firmware: boots it again each time it reboots itself. The result ends that, and counts the boots. */
  keepPowered(): () => Promise<number> {
    let isWatching = true;
    const watching = (async () => {
      let boots = 0;
      for (; isWatching; await sleep(1000)) if (await hasStopped(this.name)) await this.reboot().then(() => boots++);
      return boots;
    })();
    return () => {
      isWatching = false;
      return watching;
    };
  }

  async destroy(): Promise<void> {
    await this.kill();
    await removeDisk(this.dir);
  }

  /** A blank machine at the same address, with a new host key unless it is kept. */
  async rebuild({ keepHostKey = false } = {}): Promise<void> {
    const keys = "/etc/ssh/ssh_host_ed25519_key";
    const saved = await bash('tar -c -C "$1" ".$2" ".$2.pub" | base64', join(this.dir, "root"), keys);
    await this.destroy();
    await this.create();
    await this.booted();
    if (keepHostKey) await this.run(`echo '${saved}' | base64 -d | tar -x -C /; systemctl restart ssh`);
  }

  disconnect(): Promise<void> {
    return setConnected(this.name, false);
  }

  reconnect(): Promise<void> {
    return setConnected(this.name, true);
  }

  /** Ends every SSH session, and leaves sshd listening. */
  async dropSshSessions(): Promise<void> {
    await this.run("pkill -KILL -x sshd-session || true");
  }

  /** Replaces the settings of the last call. */
  async configureSshd(...lines: string[]): Promise<void> {
    await this.write("/etc/ssh/sshd_config.d/test.conf", lines.join("\n"));
    await this.run("systemctl reset-failed ssh; systemctl restart ssh");
  }

  async write(path: string, content: string, mode = "644"): Promise<void> {
    await exec([...this.console(`install -D -m ${mode} <(cat) "$0"`), path], { input: content });
  }

  /** Runs Bash as root from the console: no network and no SSH. */
  async run(script: string): Promise<string> {
    return (await exec(this.console(script))).trim();
  }

  async succeeds(script: string): Promise<boolean> {
    return (await attempt(this.console(script))).code === 0;
  }

  private console(script: string): string[] {
    return [...RUNC, "exec", this.name, "bash", "-ec", script];
  }
}

export async function removeDisk(dir: string): Promise<void> {
  await bash('! mountpoint -q "$1/root" || umount "$1/root"; rm -rf --one-file-system "$1"', dir);
}

/** Names for the hosts that `bootHosts` boots. */
export const [h1, h2, h3, h4, h5, h6] = [1, 2, 3, 4, 5, 6].map((index) => new LabHost(index)) as [
  LabHost,
  LabHost,
  LabHost,
  LabHost,
  LabHost,
  LabHost,
];
