// The one Secret of a fake cluster, and the key that it is stored with.
import { parseEncryption } from "../../provider/plan/encryption";
import { secretKeysIn } from "../../provider/procedures/credentials/secret-keys";
import { ENCRYPTION_FILE } from "../../provider/stored/credentials";
import { apiServes, type FakeHost, type World } from "./world";

export const SECRET_PATH = "/api/v1/namespaces/default/secrets/marker";

export const keysOn = ({ files }: FakeHost) =>
  secretKeysIn(parseEncryption(files.get(ENCRYPTION_FILE)?.content ?? "") ?? []);

export function rewriteSecret(world: World): void {
  world.secretPrefix = keysOn(world.hosts.find((host) => apiServes(world, host))!)[0]!.prefix;
  world.events.push("rewrite the Secret");
}

/** As the provider's scan of etcd prints it. */
export const storedSecret = ({ secretPrefix = "" }: World) =>
  `"key":"${btoa("/registry/secrets/default/marker")}"\n"value":"${btoa(`${secretPrefix}data`)}"\nwhole\n`;
