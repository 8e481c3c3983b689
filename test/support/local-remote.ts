import { spawnSync } from "node:child_process";
import { Remote } from "../../provider/runtime/remote";
import type { Result, Session, Transport } from "../../provider/ssh/transport";
import { newRun, taskIn } from "./run";

/** Runs scripts on this machine, as the user of the tests. With `root`, they get that folder's paths, and its `bin` first on PATH. */
export function localRemote(root?: () => string): Remote {
  const execute: Session["execute"] = ({ text }): Promise<Result> => {
    const dir = root?.() ?? "";
    const input = text.replace(/(?<=^|[\s'<>=]|\s")\/(etc|var|usr\/local)\//g, `${dir}$&`);
    const env = { PATH: `${dir}/bin:/usr/bin:/bin` };
    const { status, stdout, stderr } = spawnSync("sh", ["-eu"], { input, encoding: "utf8", env });
    // A host's shell drops NUL too.
    return Promise.resolve({
      code: status ?? 1,
      stdout: stdout.replaceAll("\0", "").replaceAll(`cat: ${dir}`, "cat: "),
      stderr,
    });
  };
  const transport = { linkTo: () => ({ open: () => Promise.resolve({ execute }) }) } as unknown as Transport;
  return new Remote(taskIn(newRun({ transport })), "here", { address: "localhost", ssh: {} });
}
