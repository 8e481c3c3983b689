# Alert rules for `pulumi-kubeadm status --prometheus`, run every few minutes.
groups:
  - name: pulumi-kubeadm
    rules:
      - alert: ClusterStatusIsMissing
        expr: absent(pulumi_kubeadm_status_timestamp_seconds) or time() - pulumi_kubeadm_status_timestamp_seconds > 1800
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "`status --prometheus` has not run for half an hour." }
      - alert: ClusterApiIsDown
        expr: pulumi_kubeadm_api_up == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The API of {{ $labels.cluster }} does not answer." }
      - alert: EtcdMemberLacksQuorum
        expr: pulumi_kubeadm_etcd_quorum == 0
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "The etcd member on {{ $labels.node }} is down, or has no quorum." }
      - alert: EtcdIsFillingUp
        expr: pulumi_kubeadm_etcd_size_bytes / pulumi_kubeadm_etcd_quota_bytes > 0.8
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "etcd on {{ $labels.node }} is past 80% of its quota." }
      - alert: NodeIsDown
        expr: pulumi_kubeadm_node_ready == 0 or pulumi_kubeadm_node_reachable == 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.node }} is not Ready, or does not answer over SSH." }
      - alert: CertificateEndsSoon
        expr: pulumi_kubeadm_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.what }} of {{ $labels.cluster }} ends within two weeks." }
      - alert: BackupIsOld
        expr: pulumi_kubeadm_backups_scheduled == 1 unless on (cluster) time() - pulumi_kubeadm_last_backup_timestamp_seconds < 26 * 3600
        for: 2h
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.cluster }} has no backup from the last day." }
      - alert: ClusterHasProblems
        expr: pulumi_kubeadm_problems > 0
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "`status` names problems of {{ $labels.cluster }}." }
