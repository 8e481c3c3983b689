// Where an etcd pod keeps its data.
import type { StaticPod } from "../../stored/static-pod";
import { flagName } from "../values/flags";
import { containerOf, flagsOf, flagValueIn, hostPathOf } from "./static-pod";

/** The folder on the machine. */
export function dataDirOf(etcd: StaticPod | undefined): string | undefined {
  const path = etcd && flagValueIn(etcd, "data-dir");
  return path && hostPathOf(etcd, path)?.replace(/(?<=.)\/$/, "");
}

/** `etcd`, with its data in the machine's folder `dir`, mounted at the same path. */
export function withDataDir(etcd: StaticPod, dir: string): StaticPod {
  const moved = structuredClone(etcd);
  const container = containerOf(moved);
  const name = "etcd-data";
  container.command = [
    ...container.command.slice(0, 1),
    ...flagsOf(etcd).map((flag) => (flagName(flag) === "data-dir" ? `--data-dir=${dir}` : flag)),
  ];
  container.volumeMounts = [
    { name, mountPath: dir },
    ...container.volumeMounts.filter((mount) => mount.name !== name && mount.mountPath !== dir),
  ];
  moved.spec.volumes = [
    { name, hostPath: { path: dir, type: "DirectoryOrCreate" } },
    ...moved.spec.volumes.filter((volume) => volume.name !== name),
  ];
  return moved;
}
