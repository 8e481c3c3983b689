// Builds what `npm run test:current` needs from source. It starts no lab, so it can run beside other tests.
import { PINNED } from "../../../provider/config/container-runtime";
import { imageTagsOf } from "../../../provider/config/image-tags";
import { NEWEST_TESTED } from "../../../provider/config/values/versions";
import { CURRENT_PULUMI } from "../releases";
import { buildCniPlugins, buildContainerd, buildEtcd, buildKubernetes, buildPulumi, buildRunc } from "./upstream";

async function main(): Promise<void> {
  // runc comes first, since it may install packages, and so may the tests that start later.
  await buildRunc(PINNED.runc);
  await buildKubernetes(NEWEST_TESTED);
  await buildEtcd(imageTagsOf(NEWEST_TESTED).etcd);
  await buildContainerd(PINNED.containerd);
  await buildCniPlugins(PINNED.cniPlugins);
  await buildPulumi(CURRENT_PULUMI.engine);
}

main().catch((error: unknown) => {
  console.error(error);
  process.exitCode = 1;
});
