// Shell that tells whether a restarted program has come up, and if it cannot, why.
import { CURL, lines, type Script, sh } from "../scripts/script";
import { REVISION } from "../stored/names";

const BAD_FLAG = 'unknown (shorthand )?flag|flag provided but not defined|invalid (argument|value) ".*" for ';
const CANNOT_START = "Could not process manifest|hostPath type check failed|ErrImage";

const podLogDirs = (pods: string[]): Script =>
  sh`ls -d ${pods.map((pod) => sh`/var/log/pods/kube-system_${pod}-*`)} 2>/dev/null`;

/** Sets $since and $before, from which what follows tells new pods and their logs from old. */
export const markTime = sh`since=$(date +%s); before=$(ls -d /var/log/pods/* 2>/dev/null || true; ls /var/lib/kubelet/pods 2>/dev/null || true; echo end-of-list)`;

/**
 * Prints why one of these static pods is not going to run, if that is known. A bad flag is final at once. Anything
 * else gets some restarts, since a component may start before one that it needs.
 */
export const podFailure = (pods: string[], restarts: number): Script => sh`{
  for dir in $(${podLogDirs(pods)} | grep -vxF "$before"); do
    cause=$(grep -Ehm 1 ${BAD_FLAG} "$dir"/*/*.log 2>/dev/null | head -n 1)
    last=$(ls "$dir"/*/ 2>/dev/null | sort -n | tail -n 2 | head -n 1)
    [ -n "$cause" ] || ! [ "\${last%.log}" -ge ${restarts - 1} ] 2>/dev/null || cause=$(tail -n 2 "$dir"/*/"$last")
    [ -z "$cause" ] || { printf '%s does not start: ' "$(ls "$dir")"; printf '%s\n' "$cause" | cut -d ' ' -f 4-; break; }
  done
  journalctl -u kubelet --since "@$since" -o cat --no-pager | grep -E ${CANNOT_START} | grep -vF "$before" | grep -Em 1 ${pods.join("|")} | sed 's/.*\] //' || true
}`;

/** Until kubeadm has written its files, a kubelet fails for want of them. */
export const kubeletFailures = sh`journalctl -u kubelet --since "@$since" -o cat --no-pager |
  grep -E 'command failed|Failed to start|^Error: |^panic: ' | grep -Ev '(config.yaml|kubelet.conf): no such file' | sed 's/^E[0-9][^]]*\] //'`;

/** 401 is the answer of a healthy server whose anonymous access is off. */
export const answers = (url: string): Script =>
  sh`${CURL} -k -m 2 -o /dev/null -w '%{http_code}' ${url} 2>/dev/null | grep -Eq '200|401'`;

export interface Awaited {
  pod: string;
  /** Unset for a manifest that has none. */
  revision?: string;
  url: string;
  seconds: number;
}

/** The mirror pod says Ready throughout, and the old process may answer. Only the revision marks the new one. */
const isUp = ({ revision, url }: Awaited): Script =>
  revision ? sh`grep -qsaxzF ${`${REVISION}=${revision}`} /proc/[0-9]*/environ && ${answers(url)}` : answers(url);

export const awaitPod = (awaited: Awaited): Script => sh`
  deadline=$(($(date +%s) + ${awaited.seconds}))
  until ${isUp(awaited)}; do [ "$(date +%s)" -lt $deadline ] || exit 1; sleep 0.5; done`;

/** Follows `markTime`, in a transaction. */
export const awaitNewPod = (awaited: Awaited): Script => sh`
  deadline=$(($(date +%s) + ${awaited.seconds}))
  until ${isUp(awaited)}; do
    ${podFailure([awaited.pod], 2)} >"$PRIVATE/cause"; [ ! -s "$PRIVATE/cause" ] || exit 1
    if [ "$(date +%s)" -ge $deadline ]; then
      { echo ${`${awaited.pod} was not ready within ${awaited.seconds} s:`}; for dir in $(${podLogDirs([awaited.pod])} | grep -vxF "$before"); do tail -qn 3 "$dir"/*/*.log; done | cut -d ' ' -f 4-; } >"$PRIVATE/cause" 2>/dev/null
      exit 1
    fi
    sleep 0.5
  done`;

/** It can answer a moment before it gives up on its cgroups, so one process must last for some seconds. */
export const restartKubelet = (healthUrl: string | undefined, seconds: number): Script =>
  lines([
    sh`systemctl daemon-reload; systemctl stop kubelet; since=$(date +%s); systemctl start kubelet || true
    deadline=$((since + ${seconds})); steady=0; pid=$(systemctl show kubelet -p MainPID --value)
    while [ $steady -lt 8 ]; do
      if [ "$pid" = 0 ] || [ ! -d /proc/"$pid" ] || [ "$(date +%s)" -ge $deadline ]; then
        sleep 0.5; printf 'kubelet does not start: '
        ${kubeletFailures} | tail -n 1 | grep . || journalctl -u kubelet -n 3 -o cat --no-pager
        exit 1
      fi
      if ${healthUrl ? answers(healthUrl) : sh`true`}; then steady=$((steady + 1)); fi
      sleep 0.5
    done`,
  ]);

/** In a transaction, makes what `script` prints the cause of its failure. */
export const explained = (script: Script): Script =>
  sh`sh -euc ${script.text} >"$PRIVATE/cause" 2>&1; : >"$PRIVATE/cause"`;
