// Calls of scripts/pod-wait.sh and kubelet-wait.sh, which tell whether a restarted program has come up, and if not, why.
import { CURL, type Script, sh, stretched, using, type Word } from "../scripts/script";
import { REVISION } from "../stored/names";

/** Sets $since and $before, by which the scripts that take `MARKED` tell new pods and their logs from old. */
export const markTime = sh`since=$(date +%s); before=$(${using("folders", sh`ls -d "$(pod_logs_dir)"/* 2>/dev/null || true; ls "$(kubelet_root)/pods" 2>/dev/null || true; echo end-of-list`)})`;
const MARKED = sh`"$since" "$before"`;

/** Follows `markTime`. Prints why one of these static pods is not going to run, if that is known. */
export const podFailure = (pods: string[], restarts: number): Script =>
  using("pod-wait", sh`pod_failure ${MARKED} ${restarts} ${pods}`);

/** Follows `markTime`. */
export const kubeletFailures = using("kubelet-wait", sh`kubelet_failures "$since"`);

/** 401 is the answer of a healthy server whose anonymous access is off. */
export const answers = (url: string): Script =>
  sh`${CURL} -k -m ${stretched(2)} -o /dev/null -w '%{http_code}' ${url} 2>/dev/null | grep -Eq '200|401'`;

export interface AwaitedPod {
  pod: string;
  /** Unset for a manifest that has none. */
  revision?: string;
  url: string;
  seconds: number;
}

const argumentsOf = ({ revision, url, seconds }: AwaitedPod): Word => [
  revision ? `${REVISION}=${revision}` : "",
  url,
  seconds,
];

export const awaitPod = (awaited: AwaitedPod): Script => using("pod-wait", sh`await_pod ${argumentsOf(awaited)}`);

/** Follows `markTime`, in a job. Ends early if the pod cannot start, and says why in $PRIVATE/cause. */
export const awaitNewPod = (awaited: AwaitedPod): Script =>
  using("pod-wait", sh`await_new_pod ${argumentsOf(awaited)} ${awaited.pod} ${MARKED} "$PRIVATE/cause"`);

export const restartKubelet = (healthUrl: string | undefined, seconds: number): Script =>
  using("kubelet-wait", sh`restart_kubelet ${healthUrl ?? ""} ${seconds}`);

/** In a transaction, makes what `script` prints the cause of its failure. */
export const explained = (script: Script): Script =>
  sh`sh -euc ${script.text} >"$PRIVATE/cause" 2>&1; : >"$PRIVATE/cause"`;
