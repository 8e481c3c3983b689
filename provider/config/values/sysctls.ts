// The names and values of sysctls, as sysctl.d and the kernel read them.

export const isSysctlPattern = (name: string): boolean => /[*?[]/.test(name);

/** Below /proc/sys. In a name with dots, a slash stands for a dot, as in the link eth0/100. */
export const sysctlPath = (name: string): string =>
  /^[^.]*\//.test(name) ? name : name.replace(/[./]/g, (separator) => (separator === "." ? "/" : "."));

export function matchesSysctl(pattern: string, name: string): boolean {
  const wildcards: Record<string, string> = { "*": "[^/]*", "?": "[^/]", "[!": "[^" };
  const source = sysctlPath(pattern).replace(/\[!|[*?.+]/g, (token) => wildcards[token] ?? `\\${token}`);
  return new RegExp(`^${source}$`).test(sysctlPath(name));
}

function mergedRanges(list: string): string {
  const ranges = list.split(",").map((range) => range.split("-").map(Number));
  const merged: [number, number][] = [];
  for (const [from = 0, to = from] of ranges.sort(([a = 0], [b = 0]) => a - b)) {
    const last = merged.at(-1);
    if (last && from <= last[1] + 1) last[1] = Math.max(last[1], to);
    else merged.push([from, to]);
  }
  return merged.map(([from, to]) => (from === to ? from : `${from}-${to}`)).join();
}

/** How the kernel prints the value if the setting is a number or a set: in decimal, and a set of ports as ordered ranges. */
export const printedSysctl = (value: string): string =>
  /^\d+(-\d+)?(,\d+(-\d+)?)+$/.test(value)
    ? mergedRanges(value)
    : value.replace(/(?<=^| )(0x[\da-f]+|0[0-7]+)(?= |$)/gi, (number) =>
        String(BigInt(number.replace(/^0(?=\d)/, "0o"))),
      );
