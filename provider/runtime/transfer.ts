// Large files, a piece at a time: memory stays flat, and a lost connection costs one piece.
import { sh } from "../scripts/script";
import type { Remote } from "./remote";

export const PIECE_BYTES = 2 * 2 ** 20;

export async function* piecesOf(remote: Remote, path: string): AsyncGenerator<Buffer> {
  for (let index = 0; ; index++) {
    const script = sh`test -r ${path}; dd if=${path} bs=${PIECE_BYTES} skip=${index} count=1 iflag=fullblock status=none | base64 -w 0`;
    const piece = Buffer.from(await remote.run(`read ${path}`, script), "base64");
    if (piece.length === 0) return;
    yield piece;
  }
}

export async function receive(remote: Remote, path: string, pieces: AsyncIterable<Buffer>): Promise<void> {
  const purpose = `write ${path}`;
  let offset = 0;
  await remote.run(purpose, sh`umask 077; : >${path}`);
  for await (const piece of pieces) {
    await remote.run(
      purpose,
      sh`printf %s ${piece.toString("base64")} | base64 -d | dd of=${path} bs=1M seek=${offset} oflag=seek_bytes conv=notrunc status=none`,
    );
    offset += piece.length;
  }
}
