// Images of real add-ons, from their Go modules.
import { posix } from "node:path";
import { NEWEST_TESTED } from "../../../provider/config/values/versions";
import { once } from "./cache";
import { goPrograms } from "./go";
import { buildLayer } from "./images";
import { pushImage } from "./registry";
import { REQUIRE_KUBERNETES } from "./upstream";

const METRICS_SERVER = "0.8.1";

const buildMetricsServer = (): Promise<string> =>
  goPrograms(
    "metrics-server",
    METRICS_SERVER,
    `go get "sigs.k8s.io/metrics-server@v$version"
    stamp="-X k8s.io/client-go/pkg/version.gitVersion=v$version"
    build bin/ sigs.k8s.io/metrics-server/cmd/metrics-server`,
  );

const POLICY_ENGINE = "0.8.0";

const buildPolicyEngine = (): Promise<string> =>
  goPrograms(
    "kube-network-policies",
    POLICY_ENGINE,
    `go get "sigs.k8s.io/kube-network-policies@v$version"
    build bin/netpol sigs.k8s.io/kube-network-policies/cmd`,
  );

/** Kubernetes' own test program, which has an admission webhook. */
const buildAgnhost = (): Promise<string> =>
  goPrograms("agnhost", NEWEST_TESTED, `${REQUIRE_KUBERNETES}\nbuild bin/ k8s.io/kubernetes/test/images/agnhost`);

async function pushProgram(
  repository: string,
  tag: string,
  program: string,
  built: string,
  dir = ".",
): Promise<string> {
  await once(`${program}-image-${tag}`, async () =>
    pushImage(
      repository,
      tag,
      [await buildLayer({ finish: `mkdir -p ${dir}; cp "$built/${program}" ${dir}` }, built)],
      {
        Entrypoint: [posix.join("/", dir, program)],
      },
    ),
  );
  return `registry.k8s.io/${repository}:${tag}`;
}

/** Each returns the image's name. The lab must be running. */
export const pushMetricsServer = async (): Promise<string> =>
  pushProgram("metrics-server/metrics-server", `v${METRICS_SERVER}`, "metrics-server", await buildMetricsServer());
export const pushAgnhost = async (): Promise<string> => pushProgram("agnhost", "1", "agnhost", await buildAgnhost());
export const pushPolicyEngine = async (): Promise<string> =>
  pushProgram("networking/kube-network-policies", `v${POLICY_ENGINE}`, "netpol", await buildPolicyEngine(), "bin");
