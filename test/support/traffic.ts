// A client on a lab host that calls a URL several times a second, on a new connection each time.
import type { LabHost } from "../lab/host";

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
