// A lab host with a kernel of its own, under QEMU. It uses KVM where there is one, and else is many times slower.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { buildMachineImage, IMAGE_DIR } from "./build/machine-image";
import { attempt, bash, exec } from "./exec";
import { addTap, inSwitch } from "./network";
import { installPrograms } from "./requirements";
import { GATEWAY, KEY_FILE, NETWORK, RUN_DIR } from "./settings";
import { eventually } from "./wait";

const MACHINES_DIR = join(RUN_DIR, "machines");
const BOOT_SECONDS = 900;

export const hasKvm = (): boolean =>
  existsSync("/dev/kvm") && /\b(vmx|svm)\b/.test(readFileSync("/proc/cpuinfo", "utf8"));

export class VirtualMachine {
  readonly name: string;
  readonly address: string;
  private readonly dir: string;

  constructor(index: number) {
    this.name = `h${index}`;
    this.address = `${NETWORK}.${10 + index}`;
    this.dir = join(MACHINES_DIR, this.name);
  }

  /** Gives the machine a new disk, boots it, and waits for sshd. */
  async create(cpus: number): Promise<void> {
    await installPrograms({ "qemu-system-x86_64": "qemu-system-x86", debugfs: "e2fsprogs" });
    await buildMachineImage();
    await bash(
      `mkdir -p "$2"; cd "$2"; cp --sparse=always "$1"/{disk,swap} .
      put() { cat >file; printf 'rm %s\\nwrite file %s\\n' "$1" "$1" | debugfs -w -f - disk >/dev/null 2>&1; }
      echo $3 | put /etc/hostname
      printf '127.0.0.1 localhost\\n%s %s\\n' $4 $3 | put /etc/hosts
      printf '%s\\n' [Match] 'Name=en*' [Network] Address=$4/24 Gateway=$5 DNS=$5 | put /etc/systemd/network/lab.network`,
      ...[IMAGE_DIR, this.dir, this.name, this.address, GATEWAY],
    );
    await addTap(this.name);
    const drive = (name: string) => ["-drive", `file=${join(this.dir, name)},if=virtio,format=raw,cache=unsafe`];
    await exec(
      inSwitch([
        "qemu-system-x86_64",
        ...(hasKvm() ? ["-accel", "kvm", "-cpu", "host"] : ["-accel", "tcg,tb-size=512", "-cpu", "qemu64,-svm"]),
        ...["-smp", String(cpus), "-m", "2560", "-nodefaults", "-display", "none", "-device", "virtio-rng-pci"],
        ...[
          "-kernel",
          join(IMAGE_DIR, "kernel"),
          "-initrd",
          join(IMAGE_DIR, "initrd"),
          ...drive("disk"),
          ...drive("swap"),
        ],
        ...["-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off tsc=reliable cryptomgr.notests"],
        ...[
          "-netdev",
          `tap,id=net,ifname=${this.name},script=no,downscript=no`,
          "-device",
          "virtio-net-pci,netdev=net,romfile=",
        ],
        ...["-serial", `file:${join(this.dir, "console")}`, "-daemonize", "-pidfile", join(this.dir, "pid")],
      ]),
      { stdio: "ignore" },
    );
    await eventually(`${this.name} to boot`, () => this.succeeds("true"), BOOT_SECONDS);
  }

  /** Runs Bash as root, over SSH. */
  async run(script: string): Promise<string> {
    return (await exec(this.login, { input: script })).trim();
  }

  async succeeds(script: string): Promise<boolean> {
    return (await attempt(this.login, { input: script })).code === 0;
  }

  private get login(): string[] {
    const options = [
      "StrictHostKeyChecking=no",
      "UserKnownHostsFile=/dev/null",
      "LogLevel=error",
      "BatchMode=yes",
      "ConnectTimeout=30",
    ];
    return [
      "ssh",
      "-F",
      "/dev/null",
      "-i",
      KEY_FILE,
      ...options.map((one) => `-o${one}`),
      `root@${this.address}`,
      "bash -e",
    ];
  }
}

/** A process id may have been given to another program since, so its command line must name the machine's disk. */
export async function killVirtualMachines(): Promise<void> {
  for (const name of existsSync(MACHINES_DIR) ? readdirSync(MACHINES_DIR) : [])
    await bash(
      'pid=$(cat "$1/pid" 2>/dev/null) || exit 0; ! grep -qsF "$1/disk" "/proc/$pid/cmdline" || kill -KILL "$pid"',
      join(MACHINES_DIR, name),
    );
}
