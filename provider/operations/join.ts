// Joins one machine to a running cluster. The caller holds the host's lock, and has seen that the machine is no member.
import { joinToken } from "../clients/join-credentials";
import { hasEtcdMember, hasHostEtcd, isControlPlane, type MemberContext } from "../clients/node-context";
import { inheritRestores } from "../components/backup/fence";
import { readSharedFiles } from "../components/credential-record";
import { checkEndpointBeforeJoin } from "../components/endpoint";
import { checkQuota } from "../components/etcd-space";
import { refuseToJoin } from "../components/host-etcd";
import { addLocalProxy } from "../components/local-proxy";
import { openForJoin } from "../components/node-firewalls";
import { nodeOf } from "../components/node-object";
import { checkClock, checkPorts } from "../components/reachability";
import { unshareResolvConf } from "../components/shared-kubelet-config";
import { protectKeys } from "../phases/encryption-keys";
import { etcdJoinFlags } from "../phases/etcd-membership";
import { noteAsWritten } from "../phases/fresh-members";
import { runHooks } from "../phases/hooks";
import { freeNodeName, inheritanceOf, kubeadmJoin, undoJoin } from "../phases/joining";
import { checkNamedFiles, writePrerequisites } from "../phases/prerequisites";
import { together } from "../runtime/concurrency";
import { operation } from "../runtime/operation";
import { sh } from "../scripts/script";
import { PKI_DIR } from "../stored/paths";

/** `needsReset` says that the machine has leftovers from an earlier try, or from an earlier membership. */
export const JOIN = operation<MemberContext & { needsReset: boolean }>()
  .phaseIf(hasHostEtcd, "refuse while etcd is a service of the hosts", ({ remote }) => refuseToJoin(remote))
  .find("find a control plane that is ready", async ({ api }) => ({ peer: await api.readyControlPlane() }))
  .find("compare clocks, and read what the node must share with the cluster", async (node) => {
    const [, inherited, shared, caCertificate] = await together(
      checkClock(node, node.peer.date),
      isControlPlane(node) ? inheritanceOf(node, node.peer) : undefined,
      isControlPlane(node) ? readSharedFiles(node.peer.remote) : undefined,
      node.peer.remote.run("read the cluster's CA", sh`cat ${PKI_DIR}/ca.crt`),
    );
    return { inherited, shared, caCertificate };
  })
  .find("undo an earlier try", async (node) => ({ etcdMembers: await undoJoin(node, node.needsReset) }))
  .find("check that etcd can take a member, and free the Node's name", async (node) => {
    const [flags, existingNode] = await together(
      hasEtcdMember(node) ? etcdJoinFlags(node, node.etcdMembers) : [],
      nodeOf(node),
    );
    if (existingNode) await freeNodeName(node, existingNode);
    return { etcdJoinFlags: flags };
  })
  .find("write what kubeadm reads", async (node) => {
    const { api, clusterId, etcdJoinFlags, inherited, shared } = node;
    // Create the token now, so that every API server learns of it while the files are written.
    const [pods] = await together(
      writePrerequisites(node, api.controlPlanes.machines, { etcdJoinFlags, inherited, shared }),
      joinToken(api, clusterId),
      unshareResolvConf(api),
    );
    return { pods };
  })
  .phase("give kube-proxy its way to the API, in a cluster of Kubespray's", addLocalProxy)
  .phase("run the beforeJoin hooks", (node) => runHooks(node, "beforeJoin"))
  .phase("open the nodes' firewalls to each other", ({ api }) => openForJoin(api))
  // The hooks may be what opens the ports, or brings the files.
  .phase("check ports and files", (node) =>
    together(checkPorts(node, node.peer), checkNamedFiles(node.remote, node.pods)),
  )
  .phaseIf(isControlPlane, "share its encryption keys", (node) => protectKeys(node, node.pods, node.peer))
  .phaseIf(isControlPlane, "check etcd's quota, and copy a peer's record of past restores", ({ remote, peer, pods }) =>
    together(checkQuota(peer, pods), inheritRestores(remote, peer.remote)),
  )
  .phase("check that the endpoint leads to the API", (node) => checkEndpointBeforeJoin(node, node.caCertificate))
  .phase("kubeadm join", async (node) => {
    await kubeadmJoin(node);
    // An inherited configuration, or an earlier membership, leaves more to look at than was written.
    if (!node.inherited && !node.needsReset) noteAsWritten(node, node.api.controlPlanes.machines);
  });
