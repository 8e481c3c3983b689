// systemd unit files.

type Section = Record<string, string | string[]>;

export function unitFile(sections: Record<string, Section>): string {
  const lines = (section: Section): string[] =>
    Object.entries(section).flatMap(([key, values]) => [values].flat().map((value) => `${key}=${value}\n`));
  return Object.entries(sections)
    .map(([name, section]) => `[${name}]\n${lines(section).join("")}`)
    .join("\n");
}

/** Quotes one argument of an Exec line. systemd expands % and $ inside quotes too. */
export function execWord(word: string): string {
  const escaped = word
    .replace(/["\\]/g, "\\$&")
    .replace(/[%$]/g, "$&$&")
    .replace(/\p{Cc}/gu, (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`);
  return `"${escaped}"`;
}

export const execWordsIn = (unit: string): string[] =>
  (unit.match(/"(?:[^"\\]|\\.)*"/g) ?? []).map((word) => String(JSON.parse(word)).replace(/([%$])\1/g, "$1"));

const AT_BOOT = { WantedBy: "multi-user.target" };

/** Runs a script at each boot, before the kubelet. */
export const bootScriptUnit = (description: string, script: string, after: string): string =>
  unitFile({
    Unit: {
      Description: description,
      Wants: "network-online.target",
      After: `network-online.target ${after}`,
      Before: "kubelet.service",
    },
    Service: { Type: "oneshot", RemainAfterExit: "yes", ExecStart: `/bin/sh -e ${script}` },
    Install: AT_BOOT,
  });

export const daemonUnit = (description: string, service: Section, unit: Section = {}): string =>
  unitFile({
    Unit: {
      Description: description,
      Wants: "network-online.target",
      After: "network-online.target",
      StartLimitIntervalSec: "0",
      ...unit,
    },
    Service: { ...service, Restart: "always", RestartSec: "2" },
    Install: AT_BOOT,
  });

/** The command of a unit as `systemctl cat` prints it, leaving out one drop-in. */
export function effectiveExecStart(catOutput: string, ignoredFile: string): string | undefined {
  const others = catOutput.split(/^(?=# \/\S+$)/m).filter((file) => !file.startsWith(`# ${ignoredFile}\n`));
  const commands = others
    .join("")
    .replaceAll("\\\n", " ")
    .matchAll(/^\s*ExecStart\s*=[ \t]*(\S.*)$/gm);
  return [...commands].at(-1)?.[1]?.trim();
}
