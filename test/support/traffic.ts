// A client on a lab host that calls a URL several times a second, on a new connection each time.
import type { LabHost } from "../lab/host";
import { BUSYBOX_IMAGE } from "../lab/settings";
import { eventually } from "../lab/wait";

export interface Calls {
  total: number;
  /** When each failed call ended, to set beside the run's log. */
  failures: string[];
  /** The longest time between two good answers. */
  gapSeconds: number;
}

export const API_OF_NODE =
  "--cacert /etc/kubernetes/pki/ca.crt $(sed -n 's/ *server: //p' /etc/kubernetes/kubelet.conf)/api/v1/namespaces/kube-public/configmaps/cluster-info";

export async function startCalling(
  host: LabHost,
  name: string,
  target: string,
  timeoutSeconds = 1,
): Promise<() => Promise<Calls>> {
  const loop = `for call in $(seq 20000); do curl -fs -m ${timeoutSeconds} -o /dev/null ${target} && result=ok || result=failed; echo $result $EPOCHREALTIME; sleep 0.25; done >/root/${name}.log`;
  await host.run(
    `cat >/root/${name}.sh <<'END'\n${loop}\nEND\nsystemd-run -q --collect --unit client-${name} bash /root/${name}.sh; until [ -s /root/${name}.log ]; do sleep 0.1; done`,
  );
  return async () => {
    const calls = (
      await host.run(
        `systemctl stop client-${name}; cat /root/${name}.log; rm /root/${name}.log; echo ok $EPOCHREALTIME`,
      )
    )
      .split("\n")
      .map((line) => line.split(" "));
    const good = calls.filter(([result]) => result === "ok").map(([, time]) => Number(time));
    return {
      total: calls.length - 1,
      failures: calls
        .filter(([result]) => result !== "ok")
        .map(([, time]) => new Date(Number(time) * 1000).toISOString()),
      gapSeconds: Math.max(...good.slice(1).map((time, index) => time - good[index]!)),
    };
  };
}

/** Pings fifty times a second, with the lab's busybox. A TCP client would hide a lost packet by sending it again. */
export async function startPinging(host: LabHost, address: string) {
  await host.run(`ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d ${BUSYBOX_IMAGE} >/dev/null
    systemd-run -q --unit pinger sh -c 'ctr -n k8s.io run --rm --net-host ${BUSYBOX_IMAGE} pinger ping -i 0.02 -c 30000 ${address} >/root/ping.log'`);
  await eventually("the first answer", () => host.succeeds("grep -q seq= /root/ping.log"));
  return async () => {
    const log = await host.run(
      "ctr -n k8s.io tasks kill -s INT pinger; while systemctl -q is-active pinger; do sleep 0.1; done; cat /root/ping.log",
    );
    const answered = new Set([...log.matchAll(/seq=(\d+)/g)].map(([, number]) => Number(number)));
    // The packets after the last answer may have been on their way.
    const sent = Math.max(...answered) + 1;
    return { sent, lost: sent - answered.size };
  };
}
