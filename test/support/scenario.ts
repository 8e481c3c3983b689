import { config, expect } from "chai";
import { httpsUrl } from "../../provider/config/values/addresses";
import type { LabHost } from "../lab/host";
import { bootHosts, startLab, stopLab } from "../lab/lab";
import { eventually } from "../lab/wait";
import { Kube } from "./kube";
import { program, type Spec } from "./program";
import { Stack, UP } from "./stack";

const MINUTES = 60_000;
// A failed match against a run's output shows all of it.
config.truncateThreshold = 0;

/** One lab and one stack, shared by tests that each go on from the one before. */
export class Scenario {
  stack!: Stack;
  kube!: Kube;
  spec!: Spec;

  /** Changes the program. Each key given replaces that of the last edit. */
  edit(change: Partial<Spec>): Stack {
    this.spec = { ...this.spec, ...change };
    return this.stack.write(program(this.spec));
  }

  /** An edit that keeps the cluster's other arguments. */
  withCluster(change: object): Partial<Spec> {
    return { cluster: { ...this.spec.cluster, ...change } };
  }

  async up(change: Partial<Spec> = {}, ...args: string[]): Promise<string> {
    const output = await this.edit(change).up(...args);
    this.kube = await Kube.of(this.stack);
    return output;
  }

  /** Runs an `up` until it prints `pattern`, and then until `isThere`, and kills it there. */
  async killUp(change: Partial<Spec>, pattern: RegExp, isThere?: () => Promise<boolean>): Promise<void> {
    const run = this.edit(change).start(...UP);
    await run.printed(pattern);
    if (isThere) await eventually("the point at which to kill the run", isThere);
    await run.kill();
    await this.stack.cancel();
  }

  /** The output of an `up` that must fail. The edit is undone afterwards. */
  async failedUp(change: Partial<Spec>): Promise<string> {
    const before = this.spec;
    const output = await this.edit(change).failedUp();
    this.spec = before;
    if (before) this.edit({});
    return output;
  }

  /** The warnings and errors of a preview, which must succeed. */
  async previewed(change: Partial<Spec> = {}, ...args: string[]): Promise<string> {
    return (await this.edit(change).run("preview", ...args)).output;
  }

  /** The output of a preview that must fail. The edit is undone afterwards. */
  async refused(change: Partial<Spec>): Promise<string> {
    const before = this.spec;
    const output = await this.edit(change).failure("preview");
    this.spec = before;
    this.edit({});
    return output;
  }

  async expectSettled(...args: string[]): Promise<void> {
    expect(await this.stack.preview(...args)).to.deep.equal([]);
  }
}

/** Declares a suite with `hosts` bare hosts. After one test fails, the rest are not tried. */
export function scenario(
  title: string,
  { hosts, versions }: { hosts: number; versions?: string[] },
  define: (it: Scenario) => void,
): void {
  describe(title, function () {
    this.timeout(25 * MINUTES).slow(0);
    afterEach(function () {
      if (this.currentTest?.state === "failed")
        throw new Error("The rest of this scenario goes on from the test that failed.");
    });
    const shared = new Scenario();
    before(async () => {
      await startLab(versions);
      await bootHosts(hosts);
      shared.stack = await Stack.create();
    });
    after(async () => {
      if (process.env.LAB_KEEP) return console.log(`The lab is still up, with its stack in ${shared.stack.dir}`);
      shared.stack?.remove();
      await stopLab();
    });
    define(shared);
  });
}

/** Process ids of everything that an edit might restart, to compare before and after. */
export const runningProcesses = (host: LabHost): Promise<string> =>
  host.run("ps -eo pid,comm | grep -E ' (kube[l-]|etcd$|containerd$|coredns)' | sort -k2 | tr -s ' ' | sed 's/^ //'");

export const sshLogins = async (host: LabHost): Promise<number> =>
  Number(await host.run("journalctl -u ssh -o cat | grep -c -E '^(Accepted|Connection)' || true"));

/** Whatever shows that a host has been in a cluster. */
export const leftovers = (host: Pick<LabHost, "run">): Promise<string> =>
  host.run(`
    find /etc/kubernetes /var/lib/etcd /var/lib/kubelet /var/lib/cni /etc/cni/net.d /var/lib/pulumi-kubeadm /etc/pulumi-kubeadm -type f 2>/dev/null || true
    ls /sys/class/net | grep -vxE 'lo|eth0|en.*|tunl0|sit0|ip6tnl0|gre.*|erspan0|ip6?_vti0|ip6gre0' || true
    ip route | grep -v -e '^default' -e '^10.213.0.0/24' || true
    ip -6 route | grep -v -e '^default' -e '^fd00:213::' -e '^fe80::' || true
    { iptables-save; ip6tables-save; } | grep -E 'KUBE|CNI' || true
    ! command -v ctr >/dev/null || ctr -n k8s.io containers ls -q
    pgrep -l 'kube|etcd|haproxy|keepalived' || true
    grep -E '/var/lib/kubelet/(pods|plugins)' /proc/mounts || true
    grep -ls pulumi-kubeadm /etc/crictl.yaml /usr/local/bin/etcdctl || true
    ls /etc/systemd/system | grep pulumi-kubeadm || true`);

export const ETCDCTL =
  "ctr -n k8s.io run --rm --net-host --mount type=bind,src=/etc/kubernetes/pki/etcd,dst=/p,options=rbind:ro " +
  "$(ctr -n k8s.io images ls -q | grep -m1 'etcd:') etcdctl-$$ etcdctl --cacert /p/ca.crt --cert /p/healthcheck-client.crt --key /p/healthcheck-client.key";

/** Such as ["h1", "h2 (learner)"], by etcd's own client. */
export async function etcdMembers(host: LabHost, address = "127.0.0.1"): Promise<string[]> {
  const { members } = JSON.parse(
    await host.run(`${ETCDCTL} --endpoints ${httpsUrl(address, 2379)} member list -w json`),
  ) as {
    members: { name?: string; isLearner?: boolean }[];
  };
  return members.map(({ name = "unstarted", isLearner }) => (isLearner ? `${name} (learner)` : name)).sort();
}

/** Waits until a worker's own way to the API works, as its kubelet's does. */
export async function reachesApi(worker: LabHost): Promise<void> {
  const server = "$(sed -n 's/ *server: //p' /etc/kubernetes/kubelet.conf)";
  await eventually(`${worker.name} to reach the API`, () =>
    worker.succeeds(`curl -fsS -m 1 --cacert /etc/kubernetes/pki/ca.crt ${server}/readyz`),
  );
}

/** The arguments of a running program, as the kernel has them. */
export const commandLine = async (host: LabHost, program: string): Promise<string[]> =>
  (await host.run(`tr '\\0' '\\n' </proc/$(pgrep -x ${program.slice(0, 15)})/cmdline`)).split("\n");

/** The programs that restart on each host while `action` runs, such as { h1: ["kubelet"] }. */
export async function restartedBy(hosts: LabHost[], action: () => Promise<unknown>): Promise<Record<string, string[]>> {
  const listed = () => Promise.all(hosts.map(async (host) => (await runningProcesses(host)).split("\n")));
  const before = await listed();
  await action();
  const after = await listed();
  const gone = hosts.map(
    ({ name }, index) =>
      [
        name,
        before[index]!.filter((line) => !after[index]!.includes(line)).map((line) => line.split(" ").at(-1)!),
      ] as const,
  );
  return Object.fromEntries(gone.filter(([, programs]) => programs.length > 0));
}
