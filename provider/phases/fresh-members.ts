// Spares a node that this run has just initialized or joined from reading back what was written for it.
import { isDeepStrictEqual } from "node:util";
import { isControlPlane, type NodeContext } from "../clients/node-context";
import { type Machine, nodeIps } from "../config/machine";
import { controlPlaneSpecOf } from "../config/render/pod-settings";
import { asJson, pick, unique } from "../config/values/objects";
import { perRun } from "../runtime/run";

/** By the machine's token. */
const writtenFor = perRun(() => new Map<string, unknown>());

/** All that decides what `writePrerequisites` writes. */
const inputsOf = (node: NodeContext, members: Machine[]): unknown =>
  asJson([
    pick(node.settings, ["version", "kubelet", "kubeletExtraArgs", "files"]),
    pick(node.cluster, ["version", "endpoint", "isPreinstalled"]),
    isControlPlane(node) && controlPlaneSpecOf(node),
    unique(nodeIps([...node.declared, ...members])).sort(),
  ]);

export const noteAsWritten = (node: NodeContext, members: Machine[] = []): void =>
  void writtenFor(node.remote.task.run).set(node.machine.identity.token, inputsOf(node, members));

/** Answers once for each `noteAsWritten`. A hook may have changed anything. */
export function takeIsAsWritten(node: NodeContext): boolean {
  const { remote, machine, settings } = node;
  const written = writtenFor(remote.task.run).get(machine.identity.token);
  writtenFor(remote.task.run).delete(machine.identity.token);
  const { beforeJoin, afterJoin } = settings.hooks;
  return !beforeJoin && !afterJoin && !settings.maintenance && isDeepStrictEqual(written, inputsOf(node, []));
}
