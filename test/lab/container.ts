import { closeSync, existsSync, openSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { attempt, exec } from "./exec";
import { namespacePath } from "./network";
import { RUN_DIR } from "./settings";

const STATE_DIR = join(RUN_DIR, "runc");
export const RUNC = ["runc", "--root", STATE_DIR];

/** The kernel is shared with the outer machine: no container may touch its clock, swap or modules. */
const MACHINE_WIDE_CALLS = [
  "swapon",
  "swapoff",
  "settimeofday",
  "clock_settime",
  "init_module",
  "finit_module",
  "delete_module",
];

export interface Container {
  name: string;
  bundle: string;
  root: string;
  args: string[];
  /** Target in the container: source outside. */
  binds: Record<string, string>;
}

/** Exactly those that this process holds: runc refuses to grant more. */
async function capabilities(): Promise<string[]> {
  const names = /^Capability bounding set: (.*)$/m.exec(await exec(["setpriv", "--dump"]))![1]!.split(",");
  return names.filter((name) => !name.startsWith("cap_")).map((name) => `CAP_${name.toUpperCase()}`);
}

export async function startContainer({ name, bundle, root, args, binds }: Container): Promise<void> {
  const held = await capabilities();
  const fs = (type: string, destination: string, ...options: string[]): object => ({
    type,
    source: type,
    destination,
    options,
  });
  const config = {
    ociVersion: "1.0.2",
    hostname: name,
    root: { path: root },
    process: {
      cwd: "/",
      args,
      env: ["container=runc", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"],
      capabilities: { bounding: held, effective: held, permitted: held },
    },
    mounts: [
      fs("proc", "/proc"),
      fs("tmpfs", "/dev", "mode=755"),
      fs("devpts", "/dev/pts", "newinstance", "ptmxmode=0666"),
      fs("tmpfs", "/dev/shm"),
      fs("sysfs", "/sys", "ro"),
      fs("cgroup", "/sys/fs/cgroup"),
      fs("tmpfs", "/run", "mode=755"),
      ...Object.entries(binds).map(([destination, source]) => ({
        type: "bind",
        source,
        destination,
        options: ["rbind", "rw"],
      })),
    ],
    linux: {
      // Relative, so that it is a child of the caller's.
      cgroupsPath: `pklab-${name}`,
      resources: { devices: [{ allow: true, access: "rwm" }] },
      seccomp: {
        defaultAction: "SCMP_ACT_ALLOW",
        syscalls: [{ names: MACHINE_WIDE_CALLS, action: "SCMP_ACT_ERRNO" }],
      },
      namespaces: [
        ...["pid", "ipc", "uts", "mount", "cgroup"].map((type) => ({ type })),
        { type: "network", path: namespacePath(name) },
      ],
    },
  };
  writeFileSync(join(bundle, "config.json"), JSON.stringify(config));
  const logFile = join(bundle, "console.log");
  const log = openSync(logFile, "w");
  const { code } = await attempt([...RUNC, "run", "--detach", "--bundle", bundle, name], {
    stdio: ["ignore", log, log],
    detached: true,
  });
  closeSync(log);
  if (code !== 0) throw new Error(`runc could not start ${name}: ${readFileSync(logFile, "utf8")}`);
}

export const runningContainers = (): string[] => (existsSync(STATE_DIR) ? readdirSync(STATE_DIR) : []);

export const hasStopped = async (name: string): Promise<boolean> =>
  (await attempt([...RUNC, "state", name])).stdout.includes('"status": "stopped"');

export async function killContainer(name: string): Promise<void> {
  // runc gives up when a large container takes more than a moment to empty its cgroups.
  for (let tries = 0; tries < 5 && runningContainers().includes(name); tries++) {
    await attempt([...RUNC, "delete", "--force", name]);
  }
  if (runningContainers().includes(name)) await exec([...RUNC, "delete", "--force", name]);
}
