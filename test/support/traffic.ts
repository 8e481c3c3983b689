// A client on a lab host that calls a URL several times a second, on a new connection each time.
import type { LabHost } from "../lab/host";
import { BUSYBOX_IMAGE } from "../lab/settings";
import { eventually } from "../lab/wait";
import { Kube } from "./kube";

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
  return () => callsIn(host, name, `systemctl stop client-${name}`);
}

async function callsIn(host: LabHost, name: string, stop: string): Promise<Calls> {
  const log = await host.run(`${stop}; cat /root/${name}.log; rm /root/${name}.log; echo ok $EPOCHREALTIME`);
  const calls = log.split("\n").map((line) => line.split(" "));
  const good = calls.filter(([result]) => result === "ok").map(([, time]) => Number(time));
  return {
    total: calls.length - 1,
    failures: calls
      .filter(([result]) => result !== "ok")
      .map(([result, time]) => `${new Date(Number(time) * 1000).toISOString()} ${result}`),
    gapSeconds: Math.max(...good.slice(1).map((time, index) => time - good[index]!)),
  };
}

/**
 * A pod that calls the API with its service account, with the host's curl. Like client-go, it reads the CA once and its
 * token once a minute. A failure is named by curl's exit code and the HTTP status.
 */
export async function startCallingFromPod(kube: Kube, host: LabHost): Promise<() => Promise<Calls>> {
  const account = "/var/run/secrets/kubernetes.io/serviceaccount";
  const loop = `cp /root/account/ca.crt /root/pod-ca.crt; read=-60
    until [ -e /root/pod.stop ]; do
      [ $((SECONDS - read)) -lt 60 ] || { token=$(cat /root/account/token); read=$SECONDS; }
      status=$(curl -fs -m 1 -o /dev/null -w '%{http_code}' --cacert /root/pod-ca.crt -H "Authorization: Bearer $token" https://$KUBERNETES_SERVICE_HOST/api) && result=ok || result=$?/$status
      echo $result $EPOCHREALTIME; sleep 0.25
    done >/root/pod.log`;
  await host.write("/root/pod.sh", loop);
  const container = {
    name: "caller",
    image: BUSYBOX_IMAGE,
    command: [
      "sh",
      "-c",
      `mkdir -p /host/root/account; mount --bind ${account} /host/root/account; exec chroot /host bash /root/pod.sh`,
    ],
    securityContext: { privileged: true },
    volumeMounts: [{ name: "host", mountPath: "/host" }],
  };
  const spec = {
    nodeName: host.name,
    restartPolicy: "Never",
    containers: [container],
    volumes: [{ name: "host", hostPath: { path: "/" } }],
  };
  await host.run("rm -f /root/pod.stop");
  await kube.apply({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name: `caller-${Date.now()}`, namespace: "default" },
    spec,
  });
  await eventually("the pod's first call", () => host.succeeds("grep -q ^ok /root/pod.log"));
  return () => callsIn(host, "pod", ": >/root/pod.stop");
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
