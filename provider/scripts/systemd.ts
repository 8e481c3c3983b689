// Shell that manages systemd units.
import { UNIT_DIR } from "../stored/paths";
import { lines, type Script, sh } from "./script";

const LEFT_RUNNING = "remains running after|left-over process|indicates unclean termination";

export const unitPath = (unit: string): string => `${UNIT_DIR}/${unit}.service`;

export const isRunning = (unit: string): Script =>
  sh`systemctl -q is-active ${unit} && systemctl -q is-enabled ${unit}`;

/** systemctl says only that a unit failed. Its journal says why, behind a line for each container that still runs. */
export const systemctl = (verb: string, unit: string): Script =>
  sh`systemctl ${verb} ${unit} 2>/dev/null || { journalctl -u ${unit} -n 2000 -o cat --no-pager | grep -Ev ${LEFT_RUNNING} | tail -n 8 >&2; false; }`;

export const restartIfRunning = (unit: string): Script =>
  sh`if systemctl -q is-active ${unit}; then ${systemctl("restart", unit)}; fi`;

/** With `--root`, systemctl makes the links itself. Once a recent systemd has made some, it says that every unit needs a reload. */
export const enableAtBoot = (...units: string[]): Script => sh`systemctl -q --root=/ enable ${units}`;

export const enable = (...units: string[]): Script => lines([enableAtBoot(...units), reloadIfNeeded(...units)]);

/** A reload is slow, and a unit that systemd has not loaded before needs none. */
export const reloadIfNeeded = (...units: string[]): Script =>
  sh`for state in $(systemctl show ${units} -p LoadState -p NeedDaemonReload --value || echo unknown); do
    case $state in loaded | no) ;; *) systemctl daemon-reload; break ;; esac
  done`;
