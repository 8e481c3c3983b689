// The fields of KubeletConfiguration (v1beta1) and KubeProxyConfiguration (v1alpha1), from Kubernetes 1.31 on.

import { entriesOf } from "./values/objects";

export type Scalar = "any" | "boolean" | "duration" | "integer" | "number" | "string";
export type FieldType = Scalar | { listOf: FieldType } | { mapOf: FieldType } | { fields: Map<string, FieldType> };

/** `scalars` lists the field names of each type, separated by whitespace. */
function fields(scalars: Partial<Record<Scalar, string>>, others: Record<string, FieldType> = {}): FieldType {
  const named = entriesOf(scalars).flatMap(([type, names]) =>
    names.split(/\s+/).map((name): [string, FieldType] => [name, type]),
  );
  return { fields: new Map([...named, ...Object.entries(others)]) };
}

const STRINGS: FieldType = { listOf: "string" };
const STRING_MAP: FieldType = { mapOf: "string" };
const FEATURE_GATES: FieldType = { mapOf: "boolean" };

const LOG_STREAMS = fields({ boolean: "splitStream", any: "infoBufferSize" });
const LOGGING = fields(
  { string: "format", integer: "verbosity", any: "flushFrequency" },
  {
    vmodule: { listOf: fields({ string: "filePattern", integer: "verbosity" }) },
    options: fields({}, { text: LOG_STREAMS, json: LOG_STREAMS }),
  },
);

export const KUBELET_FIELDS = fields(
  {
    boolean: `cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
      enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery failCgroupV1
      failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings
      protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault serializeImagePulls serverTLSBootstrap
      singleProcessOOMKill`,
    duration: `containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod
      fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency
      nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods
      streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod`,
    integer: `containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort
      imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst kubeAPIQPS
      maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj podPidsLimit
      podsPerCore port readOnlyPort registryBurst registryPullQPS`,
    number: "memoryThrottlingFactor",
    string: `address cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxSize
      containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode healthzBindAddress
      imagePullCredentialsVerificationPolicy imageServiceEndpoint kubeReservedCgroup kubeletCgroups memoryManagerPolicy
      memoryReservationPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf showHiddenMetricsForVersion
      staticPodPath staticPodURL systemCgroups systemReservedCgroup tlsCertFile tlsMinVersion tlsPrivateKeyFile
      topologyManagerPolicy topologyManagerScope volumePluginDir`,
  },
  {
    allowedUnsafeSysctls: STRINGS,
    authentication: fields(
      {},
      {
        anonymous: fields({ boolean: "enabled" }),
        webhook: fields({ boolean: "enabled", duration: "cacheTTL" }),
        x509: fields({ string: "clientCAFile" }),
      },
    ),
    authorization: fields(
      { string: "mode" },
      { webhook: fields({ duration: "cacheAuthorizedTTL cacheUnauthorizedTTL" }) },
    ),
    clusterDNS: STRINGS,
    cpuManagerPolicyOptions: STRING_MAP,
    crashLoopBackOff: fields({ duration: "maxContainerRestartPeriod" }),
    defaultPodSysctls: STRING_MAP,
    enforceNodeAllocatable: STRINGS,
    evictionHard: STRING_MAP,
    evictionMinimumReclaim: STRING_MAP,
    evictionSoft: STRING_MAP,
    evictionSoftGracePeriod: STRING_MAP,
    featureGates: FEATURE_GATES,
    kubeReserved: STRING_MAP,
    logging: LOGGING,
    memorySwap: fields({ string: "swapBehavior" }),
    preloadedImagesVerificationAllowlist: STRINGS,
    qosReserved: STRING_MAP,
    registerWithTaints: { listOf: fields({ string: "key value effect timeAdded" }) },
    reservedMemory: { listOf: fields({ integer: "numaNode" }, { limits: { mapOf: "any" } }) },
    shutdownGracePeriodByPodPriority: { listOf: fields({ integer: "priority shutdownGracePeriodSeconds" }) },
    staticPodURLHeader: { mapOf: STRINGS },
    systemReserved: STRING_MAP,
    tlsCipherSuites: STRINGS,
    tlsCurvePreferences: { listOf: "integer" },
    topologyManagerPolicyOptions: STRING_MAP,
    tracing: fields({ string: "endpoint", integer: "samplingRatePerMillion" }),
    userNamespaces: fields({ integer: "idsPerPod" }),
  },
);

export const KUBE_PROXY_FIELDS = fields(
  {
    boolean: "bindAddressHardFail enableProfiling windowsRunAsService",
    duration: "configSyncPeriod",
    integer: "oomScoreAdj",
    string: `bindAddress clusterCIDR detectLocalMode healthzBindAddress hostnameOverride metricsBindAddress mode portRange
      showHiddenMetricsForVersion`,
  },
  {
    clientConnection: fields({ string: "acceptContentTypes contentType kubeconfig", integer: "burst", number: "qps" }),
    conntrack: fields({
      boolean: "tcpBeLiberal",
      duration: "tcpCloseWaitTimeout tcpEstablishedTimeout udpStreamTimeout udpTimeout",
      integer: "maxPerCore min",
    }),
    detectLocal: fields({ string: "bridgeInterface interfaceNamePrefix" }),
    featureGates: FEATURE_GATES,
    iptables: fields({
      boolean: "localhostNodePorts masqueradeAll",
      duration: "minSyncPeriod syncPeriod",
      integer: "masqueradeBit",
    }),
    ipvs: fields(
      {
        boolean: "strictARP",
        duration: "minSyncPeriod syncPeriod tcpFinTimeout tcpTimeout udpTimeout",
        string: "scheduler",
      },
      { excludeCIDRs: STRINGS },
    ),
    logging: LOGGING,
    nftables: fields({ boolean: "masqueradeAll", duration: "minSyncPeriod syncPeriod", integer: "masqueradeBit" }),
    nodePortAddresses: STRINGS,
    winkernel: fields({
      boolean: "enableDSR forwardHealthCheckVip",
      string: "networkName rootHnsEndpointName sourceVip",
    }),
  },
);
