// age's encryption, on the machine that runs Pulumi. So no control plane ever has a private key.
import { ReadableStream } from "node:stream/web";
import { PIECE_BYTES } from "./transfer";

/** How each of age's files starts. */
export const AGE_MAGIC = "age-encryption.org";

/** age gives 64 KiB at a time, and each piece costs a round trip. */
async function* inPieces(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  let [held, bytes]: [Uint8Array[], number] = [[], 0];
  for await (const chunk of chunks) {
    held.push(chunk);
    bytes += chunk.length;
    if (bytes < PIECE_BYTES) continue;
    yield Buffer.concat(held);
    [held, bytes] = [[], 0];
  }
  if (bytes > 0) yield Buffer.concat(held);
}

/** `identity` is a key, or a whole file of them as `age-keygen` writes it. */
export async function* decrypted(pieces: AsyncIterable<Buffer>, identity: string): AsyncGenerator<Buffer> {
  const decrypter = new (await import("age-encryption")).Decrypter();
  for (const key of identity.match(/AGE-SECRET-KEY-[A-Z\d-]+/g) ?? []) decrypter.addIdentity(key);
  yield* inPieces(await decrypter.decrypt(ReadableStream.from(pieces)));
}

export async function* encrypted(pieces: AsyncIterable<Buffer>, recipients: string[]): AsyncGenerator<Buffer> {
  const encrypter = new (await import("age-encryption")).Encrypter();
  for (const recipient of recipients) encrypter.addRecipient(recipient);
  yield* inPieces(await encrypter.encrypt(ReadableStream.from(pieces)));
}
