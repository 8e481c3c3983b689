// The row for `emulate`. Each control plane's own update restarts its pods, and rolls them back, as for any other setting.
import { backsUpFirst } from "../../config/backup";
import { hasUnknown } from "../../config/values/unknown";
import { isMinorBefore } from "../../config/values/versions";
import { type Action, disrupts } from "../../plan/actions";
import { touches } from "../../plan/changes";
import type { Edit, Procedure } from "../procedure";
import { awaitStaging } from "../workers";
import { backUpBeforeUpgrade } from "./upgrade";

function emulationPlan({ olds, news }: Edit): (Action | false)[] {
  if (hasUnknown([news.version, news.binaryVersion]))
    return [disrupts("emulate the release before, if emulate asks for it")];
  if (!news.binaryVersion)
    return [
      !isMinorBefore(olds.version, news.version) &&
        disrupts(`go back to the programs of ${news.version}, and keep every write`),
    ];
  return [
    backsUpFirst(news) && disrupts("take a backup"),
    disrupts(`run the programs of ${news.binaryVersion} as ${news.version}; etcd, kubelets and add-ons stay`),
    { condition: `This can be undone, by putting version back to ${news.version}, until you take emulate out.` },
  ];
}

export const EMULATION: Procedure = {
  id: "emulation",
  edit: { verb: "be upgraded", arguments: "version and emulate" },
  due: (edit) => (touches(edit.changed, "binaryVersion") ? emulationPlan(edit) : []),
  waitsForWindow: true,
  async run({ api, cluster }) {
    const { binaryVersion } = cluster;
    if (!binaryVersion) return;
    await awaitStaging(api, `the images of ${binaryVersion}`, "was not upgraded");
    if (!backsUpFirst(cluster)) return;
    const node = await api.readyControlPlane();
    await node.remote.exclusively(() => backUpBeforeUpgrade(node, cluster, `emulating-${binaryVersion}`));
  },
};
