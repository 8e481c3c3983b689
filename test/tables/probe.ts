// Asks one release's real programs which flags and feature gates they take. Each is given --version, and so never starts.
import { join } from "node:path";
import { unique } from "../../provider/config/values/objects";
import { attempt } from "../lab/exec";

export const dashed = (name: string) => name.replaceAll("_", "-");
export const matches = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, name]) => name!);

const answer = async (program: string, ...args: string[]) => (await attempt([program, "--version", ...args])).output;
export const helpOf = async (program: string) => (await attempt([program, "--help"])).output;

export const flagsInHelp = (help: string) => matches(help, /^ {2,6}(?:-\w, )?--([\w-]+)/gm).map(dashed);
export const gatesInHelp = (help: string) => matches(help, /^\s+(?:kube:)?(\w+)=true\|false/gm);

/** The help leaves out most deprecated flags, which still work. So each of `candidates` is tried. */
export async function flagsOf(program: string, candidates: string[]): Promise<string[]> {
  const listed = flagsInHelp(await helpOf(program));
  const hidden: string[] = [];
  for (const name of unique(candidates).filter((one) => !listed.includes(one)))
    if (!/unknown flag|flag provided but not defined/.test(await answer(program, `--${name}=x`))) hidden.push(name);
  return unique([...listed, ...hidden]);
}

/** The help lists only alpha and beta gates. A program stops at the first gate that it does not know. */
async function gatesOfProgram(program: string, candidates: string[]) {
  const ask = (names: string[], value: boolean) =>
    answer(program, `--feature-gates=${names.map((name) => `${name}=${value}`).join()}`);
  if (!(await ask(["NoSuchGate"], true)).includes("unrecognized feature gate"))
    throw new Error(`${program} does not check its feature gates before it prints its version.`);
  for (let known = candidates; ;) {
    const [unknown] = matches(await ask(known, true), /unrecognized feature gate: (\w+)/g);
    if (unknown) {
      known = known.filter((name) => name !== unknown);
      continue;
    }
    const refusals = (await ask(known, true)) + (await ask(known, false));
    const locked = [...refusals.matchAll(/feature gate (\w+) to \w+, feature is locked to (true|false)/g)];
    return { known, locked: locked.map(([, name, value]) => `${name}=${value}`) };
  }
}

/** Between them, these two programs have the gates of all the others. */
export async function gatesOf(programs: string, candidates: string[]) {
  const [known, locked]: [string[], string[]] = [[], []];
  for (const program of ["kube-apiserver", "kube-controller-manager"].map((name) => join(programs, name))) {
    const found = await gatesOfProgram(program, unique([...gatesInHelp(await helpOf(program)), ...candidates]));
    known.push(...found.known);
    locked.push(...found.locked);
  }
  return { known: unique(known), locked: unique(locked) };
}
