// Written by `npm run tables`. Each key is a range of minor releases, and its text has the names that those take.

/** The releases whose programs were asked. */
export const TABLED = {
  kubernetes: ["1.31.4", "1.32.3", "1.33.4", "1.34.3", "1.35.4", "1.36.3", "1.37.2"],
  etcd: ["3.5.36", "3.6.8", "3.7.0"],
};

export const FLAG_TABLES = {
  etcd: {
    "5-5": `enable-v2 experimental-enable-v2v3 proxy proxy-dial-timeout proxy-failure-wait proxy-read-timeout
      proxy-refresh-interval proxy-write-timeout`,
    "5-6": `experimental-bootstrap-defrag-threshold-megabytes experimental-compact-hash-check-enabled
      experimental-compact-hash-check-time experimental-compaction-batch-limit
      experimental-compaction-sleep-interval experimental-corrupt-check-time
      experimental-distributed-tracing-address experimental-distributed-tracing-instance-id
      experimental-distributed-tracing-sampling-rate experimental-distributed-tracing-service-name
      experimental-downgrade-check-time experimental-enable-distributed-tracing
      experimental-enable-lease-checkpoint experimental-enable-lease-checkpoint-persist
      experimental-initial-corrupt-check experimental-memory-mlock
      experimental-peer-skip-client-san-verification experimental-snapshot-catchup-entries
      experimental-stop-grpc-service-on-defrag experimental-txn-mode-write-with-shared-buffer
      experimental-warning-apply-duration experimental-watch-progress-notify-interval`,
    "5-7": `advertise-client-urls auth-token auth-token-ttl auto-compaction-mode auto-compaction-retention auto-tls
      backend-batch-interval backend-batch-limit backend-bbolt-freelist-type bcrypt-cost cert-file
      cipher-suites client-cert-allowed-hostname client-cert-auth client-cert-file client-crl-file
      client-key-file cluster-active-size cluster-remove-delay cluster-sync-interval config config-file cors
      data-dir discovery discovery-fallback discovery-proxy discovery-srv discovery-srv-name election-timeout
      enable-grpc-gateway enable-log-rotation enable-pprof force force-new-cluster grpc-keepalive-interval
      grpc-keepalive-min-time grpc-keepalive-timeout heartbeat-interval host-whitelist
      initial-advertise-peer-urls initial-cluster initial-cluster-state initial-cluster-token
      initial-election-tick-advance key-file listen-client-http-urls listen-client-urls listen-metrics-urls
      listen-peer-urls log-level log-outputs log-rotation-config-json logger max-concurrent-streams
      max-request-bytes max-result-buffer max-retry-attempts max-snapshots max-txn-ops max-wals metrics name
      peer-auto-tls peer-cert-allowed-cn peer-cert-allowed-hostname peer-cert-file peer-client-cert-auth
      peer-client-cert-file peer-client-key-file peer-crl-file peer-election-timeout peer-heartbeat-interval
      peer-key-file peer-trusted-ca-file pre-vote quota-backend-bytes raft-read-timeout raft-write-timeout
      retry-interval self-signed-cert-validity snapshot snapshot-count socket-reuse-address socket-reuse-port
      strict-reconfig-check tls-max-version tls-min-version trusted-ca-file unsafe-no-fsync v2-deprecation
      version vv wal-dir`,
    "6-6": `experimental-warning-unary-request-duration`,
    "6-7": `bootstrap-defrag-threshold-megabytes compact-hash-check-time compaction-batch-limit
      compaction-sleep-interval corrupt-check-time discovery-cacert discovery-cert discovery-dial-timeout
      discovery-endpoints discovery-insecure-skip-tls-verify discovery-insecure-transport
      discovery-keepalive-time discovery-keepalive-timeout discovery-key discovery-password
      discovery-request-timeout discovery-token discovery-user distributed-tracing-address
      distributed-tracing-instance-id distributed-tracing-sampling-rate distributed-tracing-service-name
      downgrade-check-time enable-distributed-tracing feature-gates log-format max-learners memory-mlock
      peer-skip-client-san-verification snapshot-catchup-entries warning-apply-duration
      warning-unary-request-duration watch-progress-notify-interval`,
  },
  apiServer: {
    "31-32": `cloud-config cloud-provider`,
    "31-37": `admission-control admission-control-config-file advertise-address aggregator-reject-forwarding-redirect
      allow-metric-labels allow-metric-labels-manifest allow-privileged anonymous-auth api-audiences
      apiserver-count audit-log-batch-buffer-size audit-log-batch-max-size audit-log-batch-max-wait
      audit-log-batch-throttle-burst audit-log-batch-throttle-enable audit-log-batch-throttle-qps
      audit-log-compress audit-log-format audit-log-maxage audit-log-maxbackup audit-log-maxsize
      audit-log-mode audit-log-path audit-log-truncate-enabled audit-log-truncate-max-batch-size
      audit-log-truncate-max-event-size audit-log-version audit-policy-file audit-webhook-batch-buffer-size
      audit-webhook-batch-initial-backoff audit-webhook-batch-max-size audit-webhook-batch-max-wait
      audit-webhook-batch-throttle-burst audit-webhook-batch-throttle-enable audit-webhook-batch-throttle-qps
      audit-webhook-config-file audit-webhook-initial-backoff audit-webhook-mode
      audit-webhook-truncate-enabled audit-webhook-truncate-max-batch-size
      audit-webhook-truncate-max-event-size audit-webhook-version authentication-config
      authentication-token-webhook-cache-ttl authentication-token-webhook-config-file
      authentication-token-webhook-version authorization-config authorization-mode authorization-policy-file
      authorization-webhook-cache-authorized-ttl authorization-webhook-cache-unauthorized-ttl
      authorization-webhook-config-file authorization-webhook-version bind-address cert-dir client-ca-file
      contention-profiling cors-allowed-origins debug-socket-path default-not-ready-toleration-seconds
      default-unreachable-toleration-seconds default-watch-cache-size delete-collection-workers
      disable-admission-plugins disable-http2-serving disabled-metrics egress-selector-config-file
      emulated-version enable-admission-plugins enable-aggregator-routing enable-bootstrap-token-auth
      enable-garbage-collector enable-logs-handler enable-priority-and-fairness encryption-provider-config
      encryption-provider-config-automatic-reload endpoint-reconciler-type etcd-cafile etcd-certfile
      etcd-compaction-interval etcd-count-metric-poll-period etcd-db-metric-poll-interval
      etcd-healthcheck-timeout etcd-keyfile etcd-prefix etcd-readycheck-timeout etcd-servers
      etcd-servers-overrides event-ttl external-hostname feature-gates goaway-chance help
      http2-max-streams-per-connection kubelet-certificate-authority kubelet-client-certificate
      kubelet-client-key kubelet-port kubelet-preferred-address-types kubelet-read-only-port kubelet-timeout
      kubernetes-service-node-port lease-reuse-duration-seconds livez-grace-period log-flush-frequency
      log-json-info-buffer-size log-json-split-stream log-text-info-buffer-size log-text-split-stream
      logging-format max-connection-bytes-per-sec max-mutating-requests-inflight max-requests-inflight
      min-request-timeout oidc-ca-file oidc-client-id oidc-groups-claim oidc-groups-prefix oidc-issuer-url
      oidc-required-claim oidc-signing-algs oidc-username-claim oidc-username-prefix peer-advertise-ip
      peer-advertise-port peer-ca-file permit-address-sharing permit-port-sharing profiling
      proxy-client-cert-file proxy-client-key-file request-timeout requestheader-allowed-names
      requestheader-client-ca-file requestheader-extra-headers-prefix requestheader-group-headers
      requestheader-username-headers runtime-config secure-port service-account-extend-token-expiration
      service-account-issuer service-account-jwks-uri service-account-key-file service-account-lookup
      service-account-max-token-expiration service-account-signing-key-file service-cluster-ip-range
      service-node-port-range show-hidden-metrics-for-version shutdown-delay-duration
      shutdown-send-retry-after shutdown-watch-termination-grace-period storage-backend
      storage-initialization-timeout storage-media-type strict-transport-security-directives tls-cert-file
      tls-cipher-suites tls-min-version tls-private-key-file tls-sni-cert-key token-auth-file
      tracing-config-file v version vmodule watch-cache watch-cache-sizes`,
    "32-37": `requestheader-uid-headers service-account-signing-endpoint`,
    "33-37": `emulation-forward-compatible runtime-config-emulation-forward-compatible`,
    "34-37": `coordinated-leadership-lease-duration coordinated-leadership-renew-deadline
      coordinated-leadership-retry-period`,
    "35-37": `min-compatibility-version`,
    "36-37": `tls-curve-preferences`,
  },
  controllerManager: {
    "31-36": `concurrent-service-syncs`,
    "31-37": `allocate-node-cidrs allow-metric-labels allow-metric-labels-manifest allow-untagged-cloud
      attach-detach-reconcile-sync-period authentication-kubeconfig authentication-skip-lookup
      authentication-token-webhook-cache-ttl authentication-tolerate-lookup-failure
      authorization-always-allow-paths authorization-kubeconfig authorization-webhook-cache-authorized-ttl
      authorization-webhook-cache-unauthorized-ttl bind-address cert-dir cidr-allocator-type client-ca-file
      cloud-config cloud-provider cluster-cidr cluster-name cluster-signing-cert-file cluster-signing-duration
      cluster-signing-key-file cluster-signing-kube-apiserver-client-cert-file
      cluster-signing-kube-apiserver-client-key-file cluster-signing-kubelet-client-cert-file
      cluster-signing-kubelet-client-key-file cluster-signing-kubelet-serving-cert-file
      cluster-signing-kubelet-serving-key-file cluster-signing-legacy-unknown-cert-file
      cluster-signing-legacy-unknown-key-file concurrent-cron-job-syncs concurrent-deployment-syncs
      concurrent-endpoint-syncs concurrent-ephemeralvolume-syncs concurrent-gc-syncs
      concurrent-horizontal-pod-autoscaler-syncs concurrent-job-syncs concurrent-namespace-syncs
      concurrent-rc-syncs concurrent-replicaset-syncs concurrent-resource-quota-syncs
      concurrent-service-endpoint-syncs concurrent-serviceaccount-token-syncs concurrent-statefulset-syncs
      concurrent-ttl-after-finished-syncs concurrent-validating-admission-policy-status-syncs
      configure-cloud-routes contention-profiling controller-start-interval controllers
      disable-attach-detach-reconcile-sync disable-force-detach-on-timeout disable-http2-serving
      disabled-metrics emulated-version enable-dynamic-provisioning enable-garbage-collector
      enable-hostpath-provisioner enable-leader-migration endpoint-updates-batch-period
      endpointslice-updates-batch-period external-cloud-volume-plugin feature-gates flex-volume-plugin-dir
      help horizontal-pod-autoscaler-cpu-initialization-period
      horizontal-pod-autoscaler-downscale-stabilization horizontal-pod-autoscaler-initial-readiness-delay
      horizontal-pod-autoscaler-sync-period horizontal-pod-autoscaler-tolerance
      http2-max-streams-per-connection kube-api-burst kube-api-content-type kube-api-qps kubeconfig
      large-cluster-size-threshold leader-elect leader-elect-lease-duration leader-elect-renew-deadline
      leader-elect-resource-lock leader-elect-resource-name leader-elect-resource-namespace
      leader-elect-retry-period leader-migration-config legacy-service-account-token-clean-up-period
      log-flush-frequency log-json-info-buffer-size log-json-split-stream log-text-info-buffer-size
      log-text-split-stream logging-format master max-endpoints-per-slice min-resync-period
      mirroring-concurrent-service-endpoint-syncs mirroring-endpointslice-updates-batch-period
      mirroring-max-endpoints-per-subset namespace-sync-period node-cidr-mask-size node-cidr-mask-size-ipv4
      node-cidr-mask-size-ipv6 node-eviction-rate node-monitor-grace-period node-monitor-period
      node-startup-grace-period node-sync-period permit-address-sharing permit-port-sharing profiling
      pv-recycler-increment-timeout-nfs pv-recycler-minimum-timeout-hostpath pv-recycler-minimum-timeout-nfs
      pv-recycler-pod-template-filepath-hostpath pv-recycler-pod-template-filepath-nfs
      pv-recycler-timeout-increment-hostpath pvclaimbinder-sync-period requestheader-allowed-names
      requestheader-client-ca-file requestheader-extra-headers-prefix requestheader-group-headers
      requestheader-username-headers resource-quota-sync-period root-ca-file route-reconciliation-period
      secondary-node-eviction-rate secure-port service-account-private-key-file service-cluster-ip-range
      show-hidden-metrics-for-version terminated-pod-gc-threshold tls-cert-file tls-cipher-suites
      tls-min-version tls-private-key-file tls-sni-cert-key unhealthy-zone-threshold
      use-service-account-credentials v version vmodule`,
    "32-37": `concurrent-daemonset-syncs requestheader-uid-headers`,
    "35-37": `concurrent-device-taint-eviction-syncs controller-shutdown-timeout min-compatibility-version`,
    "36-37": `concurrent-resourceclaim-syncs tls-curve-preferences`,
    "37-37": `concurrent-disruption-syncs`,
  },
  scheduler: {
    "31-37": `allow-metric-labels allow-metric-labels-manifest authentication-kubeconfig authentication-skip-lookup
      authentication-token-webhook-cache-ttl authentication-tolerate-lookup-failure
      authorization-always-allow-paths authorization-kubeconfig authorization-webhook-cache-authorized-ttl
      authorization-webhook-cache-unauthorized-ttl bind-address cert-dir client-ca-file config
      contention-profiling disable-http2-serving disabled-metrics emulated-version feature-gates help
      http2-max-streams-per-connection kube-api-burst kube-api-content-type kube-api-qps kubeconfig
      leader-elect leader-elect-lease-duration leader-elect-renew-deadline leader-elect-resource-lock
      leader-elect-resource-name leader-elect-resource-namespace leader-elect-retry-period log-flush-frequency
      log-json-info-buffer-size log-json-split-stream log-text-info-buffer-size log-text-split-stream
      logging-format master permit-address-sharing permit-port-sharing pod-max-in-unschedulable-pods-duration
      profiling requestheader-allowed-names requestheader-client-ca-file requestheader-extra-headers-prefix
      requestheader-group-headers requestheader-username-headers secure-port show-hidden-metrics-for-version
      tls-cert-file tls-cipher-suites tls-min-version tls-private-key-file tls-sni-cert-key v version vmodule
      write-config-to`,
    "32-37": `requestheader-uid-headers`,
    "35-37": `min-compatibility-version`,
    "36-37": `tls-curve-preferences`,
  },
  kubelet: {
    "31-33": `cloud-config register-schedulable`,
    "31-34": `pod-infra-container-image`,
    "31-36": `application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace
      enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval
      log-cadvisor-usage machine-id-file storage-driver-buffer-duration storage-driver-db storage-driver-host
      storage-driver-password storage-driver-secure storage-driver-table storage-driver-user`,
    "31-37": `address allowed-unsafe-sysctls anonymous-auth authentication-token-webhook
      authentication-token-webhook-cache-ttl authorization-mode authorization-webhook-cache-authorized-ttl
      authorization-webhook-cache-unauthorized-ttl bootstrap-kubeconfig cert-dir cgroup-driver cgroup-root
      cgroups-per-qos client-ca-file cloud-provider cluster-dns cluster-domain config config-dir
      container-log-max-files container-log-max-size container-runtime-endpoint contention-profiling
      cpu-cfs-quota cpu-cfs-quota-period cpu-manager-policy cpu-manager-policy-options
      cpu-manager-reconcile-period enable-controller-attach-detach enable-debugging-handlers enable-server
      enforce-node-allocatable event-burst event-qps eviction-hard eviction-max-pod-grace-period
      eviction-minimum-reclaim eviction-pressure-transition-period eviction-soft eviction-soft-grace-period
      exit-on-lock-contention experimental-allocatable-ignore-eviction experimental-mounter-path fail-cgroupv1
      fail-swap-on feature-gates file-check-frequency hairpin-mode healthz-bind-address healthz-port help
      hostname-override housekeeping-interval http-check-frequency image-credential-provider-bin-dir
      image-credential-provider-config image-gc-high-threshold image-gc-low-threshold image-service-endpoint
      kernel-memcg-notification kube-api-burst kube-api-content-type kube-api-qps kube-reserved
      kube-reserved-cgroup kubeconfig kubelet-cgroups local-storage-capacity-isolation lock-file
      log-flush-frequency log-json-info-buffer-size log-json-split-stream log-text-info-buffer-size
      log-text-split-stream logging-format make-iptables-util-chains manifest-url manifest-url-header
      max-open-files max-pods maximum-dead-containers maximum-dead-containers-per-container
      memory-manager-policy minimum-container-ttl-duration minimum-image-ttl-duration node-ip node-labels
      node-status-max-images node-status-update-frequency oom-score-adj pod-cidr pod-manifest-path
      pod-max-pids pods-per-core port protect-kernel-defaults provider-id qos-reserved read-only-port
      register-node register-with-taints registry-burst registry-qps reserved-cpus reserved-memory resolv-conf
      root-dir rotate-certificates rotate-server-certificates runonce runtime-cgroups runtime-request-timeout
      seccomp-default serialize-image-pulls streaming-connection-idle-timeout sync-frequency system-cgroups
      system-reserved system-reserved-cgroup tls-cert-file tls-cipher-suites tls-min-version
      tls-private-key-file topology-manager-policy topology-manager-policy-options topology-manager-scope v
      version vmodule volume-plugin-dir volume-stats-agg-period`,
  },
};

export const GATE_TABLE = {
  "31-31": `CloudDualStackNodeIPs DRAControlPlaneController HPAContainerMetrics KMSv2 KMSv2KDF
      LegacyServiceAccountTokenCleanUp MinDomainsInPodTopologySpread NewVolumeManagerReconstruction
      NodeOutOfServiceVolumeDetach PodHostIPs ServerSideApply ServerSideFieldValidation
      StableLoadBalancerNodeSet ValidatingAdmissionPolicy ZeroLimitedNominalConcurrencyShares`,
  "31-32": `APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor AppArmorFields
      CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders EfficientWatchResumption
      JobPodFailurePolicy KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy
      PersistentVolumeLastPhaseTransitionTime RemainingItemCount VolumeCapacityPriority WatchBookmark`,
  "31-33": `DevicePluginCDIDevices ElasticIndexedJob PodDisruptionConditions StatefulSetStartOrdinal`,
  "31-34": `AllowServiceLBStatusOnNonLB ComponentSLIs CronJobsScheduledAnnotation LoadBalancerIPMode PodIndexLabel
      SizeMemoryBackedVolumes StatefulSetAutoDeletePVC StrictCostEnforcementForVAP
      StrictCostEnforcementForWebhooks UserNamespacesPodSecurityStandards`,
  "31-35": `CSIMigrationPortworx HonorPVReclaimPolicy InTreePluginPortworxUnregister MemoryManager
      ServiceTrafficDistribution StructuredAuthorizationConfiguration TopologyAwareHints
      WatchFromStorageWithoutResourceVersion`,
  "31-36": `APIServerTracing AnonymousAuthConfigurableEndpoints AnyVolumeDataSource AuthorizeNodeWithSelectors
      AuthorizeWithSelectors ConsistentListFromCache JobBackoffLimitPerIndex JobPodReplacementPolicy
      JobSuccessPolicy LogarithmicScaleDown PodLifecycleSleepAction ResilientWatchCacheInitialization
      RetryGenerateName SchedulerQueueingHints SidecarContainers StructuredAuthenticationConfiguration`,
  "31-37": `APIResponseCompression APIServerIdentity APIServingWithRoutine AllAlpha AllBeta AllowDNSOnlyNodeCSR
      AllowInsecureKubeletCertificateSigningRequests CPUManagerPolicyAlphaOptions CPUManagerPolicyBetaOptions
      CPUManagerPolicyOptions CRDValidationRatcheting CSIVolumeHealth CloudControllerManagerWebhook
      ClusterTrustBundle ClusterTrustBundleProjection ConcurrentWatchObjectDecode ContainerCheckpoint
      ContextualLogging CoordinatedLeaderElection CrossNamespaceVolumeDataSource CustomCPUCFSQuotaPeriod
      CustomResourceFieldSelectors DisableAllocatorDualWrite DisableNodeKubeProxyVersion
      DynamicResourceAllocation EventedPLEG ExecProbeTimeout GracefulNodeShutdown
      GracefulNodeShutdownBasedOnPodPriority HPAScaleToZero ImageMaximumGCAge ImageVolume
      InPlacePodVerticalScaling InformerResourceVersion JobManagedBy KMSv1 KubeletCgroupDriverFromCRI
      KubeletInUserNamespace KubeletPodResourcesDynamicResources KubeletPodResourcesGet KubeletSeparateDiskGC
      KubeletTracing LocalStorageCapacityIsolationFSQuotaMonitoring LoggingAlphaOptions LoggingBetaOptions
      MatchLabelKeysInPodAffinity MatchLabelKeysInPodTopologySpread MaxUnavailableStatefulSet MemoryQoS
      MultiCIDRServiceAllocator MutatingAdmissionPolicy NFTablesProxyMode
      NodeInclusionPolicyInPodTopologySpread NodeLogQuery NodeSwap OpenAPIEnums PodAndContainerStatsFromCRI
      PodDeletionCost PodReadyToStartContainersCondition PodSchedulingReadiness PortForwardWebsockets
      ProcMountType QOSReserved RecoverVolumeExpansionFailure RecursiveReadOnlyMounts
      RelaxedEnvironmentVariableValidation ReloadKubeletServerCertificateFile ResourceHealthStatus
      RotateKubeletServerCertificate RuntimeClassInImageCriApi SELinuxMount SELinuxMountReadWriteOncePod
      SeparateCacheWatchRPC SeparateTaintEvictionController ServiceAccountTokenJTI
      ServiceAccountTokenNodeBinding ServiceAccountTokenNodeBindingValidation ServiceAccountTokenPodNodeInfo
      StorageNamespaceIndex StorageVersionAPI StorageVersionHash StorageVersionMigrator
      SupplementalGroupsPolicy TopologyManagerPolicyAlphaOptions TopologyManagerPolicyBetaOptions
      TopologyManagerPolicyOptions TranslateStreamCloseWebsocketRequests UnauthenticatedHTTP2DOSMitigation
      UnknownVersionInteroperabilityProxy UserNamespacesSupport VolumeAttributesClass
      WatchCacheInitializationPostStartHook WatchList WatchListClient WinDSR WinOverlay WindowsHostNetwork`,
  "32-35": `InPlacePodVerticalScalingAllocatedStatus`,
  "32-36": `BtreeWatchCache OrderedNamespaceDeletion PodLifecycleSleepActionAllowZero RelaxedDNSSearchValidation`,
  "32-37": `AllowOverwriteTerminationGracePeriodSeconds AllowUnsafeMalformedObjectDeletion CBORServingAndStorage
      ClientsAllowCBOR ClientsPreferCBOR ComponentFlagz ComponentStatusz DRAAdminAccess
      DRAResourceClaimDeviceStatus ExternalServiceAccountTokenSigner InPlacePodVerticalScalingExclusiveCPUs
      KubeletCrashLoopBackOffMax KubeletFineGrainedAuthz KubeletRegistrationGetOnExistsOnly PodLevelResources
      PodLogsQuerySplitStreams RemoteRequestHeaderUID SELinuxChangePolicy SchedulerAsyncPreemption
      ServiceAccountNodeAudienceRestriction SystemdWatchdog WindowsCPUAndMemoryAffinity
      WindowsGracefulNodeShutdown`,
  "33-33": `LegacySidecarContainers`,
  "33-36": `StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf`,
  "33-37": `AggregatedDiscoveryRemoveBetaType AllowParsingUserUIDFromCertAuth ContainerStopSignals DRADeviceTaints
      DRAPartitionableDevices DRAPrioritizedList DeclarativeValidation DeclarativeValidationTakeover
      DeploymentReplicaSetTerminatingReplicas DisableCPUQuotaWithExclusiveCPUs GitRepoVolumeDriver
      HPAConfigurableTolerance InOrderInformers KubeletEnsureSecretPulledImages KubeletPSI
      KubeletServiceAccountTokenForCredentialProviders ListFromCacheSnapshot MutableCSINodeAllocatableCount
      PodObservedGenerationTracking PodTopologyLabelsAdmission PreferSameTrafficDistribution
      ReduceDefaultCrashLoopBackOffDecay SchedulerPopFromBackoffQ StorageCapacityScoring
      StrictIPCIDRValidation`,
  "34-34": `ProbeHostPodSecurityStandards`,
  "34-36": `PreventStaticPodAPIReferences`,
  "34-37": `ClearingNominatedNodeNameAfterBinding ContainerRestartRules DRAConsumableCapacity
      DRADeviceBindingConditions DRAExtendedResource DRASchedulerFilterTimeout DetectCacheInconsistency
      EnvFiles HostnameOverride InPlacePodVerticalScalingExclusiveMemory KubeletPodResourcesListUseActivePods
      MatchLabelKeysInPodTopologySpreadSelectorMerge NominatedNodeNameForExpectation PodCertificateRequest
      RelaxedServiceNameValidation SchedulerAsyncAPICalls SizeBasedListCostEstimate
      StatefulSetSemanticRevisionComparison StructuredAuthenticationConfigurationEgressSelector
      TokenRequestServiceAccountUIDValidation`,
  "35-36": `GangScheduling`,
  "35-37": `AuthorizePodWebsocketUpgradeCreatePermission CRDObservedGenerationTracking CSIServiceAccountTokenSecrets
      ChangeContainerStatusOnKubeletRestart CloudControllerManagerWatchBasedRoutesReconciliation
      ConstrainedImpersonation DRADeviceTaintRules GenericWorkload InOrderInformersBatchProcess
      InPlacePodLevelResourcesVerticalScaling MutablePVNodeAffinity MutablePodResourcesForSuspendedJobs
      MutableSchedulingDirectivesForSuspendedJobs NodeDeclaredFeatures OpportunisticBatching
      RestartAllContainersOnContainerExits StructuredAuthenticationConfigurationJWKSMetrics
      TaintTolerationComparisonOperators UserNamespacesHostNetworkSupport VolumeLimitScaling`,
  "36-36": `WorkloadAwarePreemption`,
  "36-37": `AllowServiceExternalIPs AtomicFIFO CRIListStreaming ClientsAllowCARotation ClientsAllowTLSCacheGC
      ControllerManagerReleaseLeaderElectionLockOnExit DRAListTypeAttributes DRANodeAllocatableResources
      DRAResourceClaimGranularStatusAuthorization DRAResourcePoolStatus DRAWorkloadResourceClaims
      DeclarativeValidationBeta ExtendWebSocketsToKubelet ImageVolumeWithDigest
      InPlacePodVerticalScalingInitContainers ManifestBasedAdmissionControlConfig NativeHistograms
      PLEGOnDemandRelist PersistentVolumeClaimUnusedSinceTime PodLevelResourceManagers PodsAPI
      ReloadKubeletClientCAFile ResourceHealthStatusMessage ServiceCIDRStatusFieldWiping ShardedListAndWatch
      StaleControllerConsistencyDaemonSet StaleControllerConsistencyJob StaleControllerConsistencyReplicaSet
      StaleControllerConsistencyStatefulSet TopologyAwareWorkloadScheduling UnlockWhileProcessingFIFO
      WorkloadWithJob`,
  "37-37": `APIServerWebhookAuthenticationToken AtomicWriteVolumeUserFields CompositePodGroup
      ConsistentListFromCacheSkipTimeoutFallback DRADerivedAttributes DRADeviceCompatibilityGroups
      DRAFractionalCapacityRange DRAOptionalNodeOperations DRAPartitionableDevicesType DefaultPodSysctls
      EmptyDirVolumeMode EtcdRangeStream EvictionRequestAPI ExcludeAdmissionWebhookVirtualResources
      GRPCContainerProbeTLS H2CContainerProbe HPAGeneration HPAOptimizedSelectorStore HugepageAwareEviction
      InPlacePodVerticalScalingMemoryBackedVolumes InPlacePodVerticalScalingSchedulerPreemption
      InterPodAffinityHostnameFastPath KubeProxyIPVS KubeProxyNFTablesLocalhostNodePorts
      KubeletAllocatedPodsEndpoint NFTablesNetlink NodeControllerLeaseCircuitBreaker NodeLifecycleConditions
      PodGroupPreemptionPolicy PodLevelResourcesFixDefaulting PodLevelResourcesFixKubeletQOSClass
      SchedulerPreQueueingHints StaleControllerConsistencyHPA StatefulSetRecreateStrategy
      VolumeBindMountOptions WatchListCompression WebhookRoundTripLoadBalancing`,
};

/** Each gate with the only value that it takes. */
export const LOCKED_GATE_TABLE = {
  "31-31": `CloudDualStackNodeIPs=true HPAContainerMetrics=true KMSv2=true KMSv2KDF=true
      LegacyServiceAccountTokenCleanUp=true MinDomainsInPodTopologySpread=true
      NewVolumeManagerReconstruction=true NodeOutOfServiceVolumeDetach=true PodHostIPs=true
      ServerSideApply=true ServerSideFieldValidation=true StableLoadBalancerNodeSet=true
      ValidatingAdmissionPolicy=true ZeroLimitedNominalConcurrencyShares=true`,
  "31-32": `APIListChunking=true AdmissionWebhookMatchConditions=true AggregatedDiscoveryEndpoint=true AppArmor=true
      AppArmorFields=true CPUManager=true DisableCloudProviders=true
      DisableKubeletCloudCredentialProviders=true EfficientWatchResumption=true JobPodFailurePolicy=true
      KubeProxyDrainingTerminatingNodes=true PDBUnhealthyPodEvictionPolicy=true
      PersistentVolumeLastPhaseTransitionTime=true RemainingItemCount=true WatchBookmark=true`,
  "31-33": `DevicePluginCDIDevices=true ElasticIndexedJob=true PodDisruptionConditions=true
      StatefulSetStartOrdinal=true`,
  "31-36": `LogarithmicScaleDown=true`,
  "31-37": `PodSchedulingReadiness=true`,
  "32-34": `AllowServiceLBStatusOnNonLB=false ComponentSLIs=true CronJobsScheduledAnnotation=true
      LoadBalancerIPMode=true PodIndexLabel=true SizeMemoryBackedVolumes=true StatefulSetAutoDeletePVC=true
      StrictCostEnforcementForVAP=true StrictCostEnforcementForWebhooks=true`,
  "32-35": `MemoryManager=true StructuredAuthorizationConfiguration=true`,
  "32-36": `RetryGenerateName=true`,
  "32-37": `CustomResourceFieldSelectors=true ServiceAccountTokenJTI=true
      ServiceAccountTokenNodeBindingValidation=true ServiceAccountTokenPodNodeInfo=true`,
  "33-35": `CSIMigrationPortworx=true HonorPVReclaimPolicy=true ServiceTrafficDistribution=true
      TopologyAwareHints=true WatchFromStorageWithoutResourceVersion=false`,
  "33-36": `AnyVolumeDataSource=true BtreeWatchCache=true JobBackoffLimitPerIndex=true JobSuccessPolicy=true
      SidecarContainers=true`,
  "33-37": `CPUManagerPolicyOptions=true CRDValidationRatcheting=true MatchLabelKeysInPodAffinity=true
      NFTablesProxyMode=true NodeInclusionPolicyInPodTopologySpread=true RecursiveReadOnlyMounts=true
      ServiceAccountTokenNodeBinding=true`,
  "34-34": `ProbeHostPodSecurityStandards=true`,
  "34-36": `APIServerTracing=true AnonymousAuthConfigurableEndpoints=true AuthorizeNodeWithSelectors=true
      AuthorizeWithSelectors=true ConsistentListFromCache=true JobPodReplacementPolicy=true
      OrderedNamespaceDeletion=true PodLifecycleSleepAction=true PodLifecycleSleepActionAllowZero=true
      RelaxedDNSSearchValidation=true ResilientWatchCacheInitialization=true SchedulerQueueingHints=true
      StreamingCollectionEncodingToJSON=true StreamingCollectionEncodingToProtobuf=true
      StructuredAuthenticationConfiguration=true`,
  "34-37": `KubeletCgroupDriverFromCRI=true KubeletTracing=true MultiCIDRServiceAllocator=true NodeSwap=true
      RecoverVolumeExpansionFailure=true RelaxedEnvironmentVariableValidation=true
      SeparateTaintEvictionController=true WinDSR=true WinOverlay=true`,
  "35-37": `AggregatedDiscoveryRemoveBetaType=true AllowOverwriteTerminationGracePeriodSeconds=false
      DisableAllocatorDualWrite=true DynamicResourceAllocation=true ExecProbeTimeout=true
      ImageMaximumGCAge=true InPlacePodVerticalScaling=true JobManagedBy=true
      PodObservedGenerationTracking=true PreferSameTrafficDistribution=true SupplementalGroupsPolicy=true
      SystemdWatchdog=true`,
  "36-37": `CSIServiceAccountTokenSecrets=true DRAAdminAccess=true DeclarativeValidation=true
      DisableNodeKubeProxyVersion=true ExternalServiceAccountTokenSigner=true GitRepoVolumeDriver=false
      ImageVolume=true InOrderInformers=true KubeletFineGrainedAuthz=true KubeletPSI=true
      KubeletPodResourcesDynamicResources=true KubeletPodResourcesGet=true MutableCSINodeAllocatableCount=true
      NodeLogQuery=true ProcMountType=true SELinuxChangePolicy=true SELinuxMountReadWriteOncePod=true
      SeparateCacheWatchRPC=false TopologyManagerPolicyOptions=true UserNamespacesSupport=true
      VolumeAttributesClass=true`,
  "37-37": `DRAExtendedResource=true DRAPrioritizedList=true DRAResourceClaimDeviceStatus=true
      DeclarativeValidationTakeover=false DisableCPUQuotaWithExclusiveCPUs=true HPAConfigurableTolerance=true
      HostnameOverride=true InPlacePodVerticalScalingInitContainers=true NodeDeclaredFeatures=true
      PLEGOnDemandRelist=true PodReadyToStartContainersCondition=true RelaxedServiceNameValidation=true
      WatchCacheInitializationPostStartHook=true`,
};
