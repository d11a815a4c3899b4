# Runs the cluster health scanner's GPU chart, with a release for each node.
# railwatch check run scanner-chart.yaml --nodes gpu[1-4]
name: scanner-chart
health_checks:
  - name: HEALTH_CHECK_DCGM
    timeout: 30m
    result_label: aiinfra/gpu-healthcheck-result
    helm_config:
      # In a checkout of the scanner, beside this file.
      chart: cluster-health-scanner/deploy/helm/health_checks/gpu_healthcheck
    health_check_params:
      - {name: NODES_PER_LAUNCH, value: 1}
      # The chart runs on any node that has this label and value. The host name leaves it one.
      - {name: health_check.test_label.name, value: kubernetes.io/hostname}
      - {name: health_check.test_label.value, value: $NODE0}
      # By default, the chart avoids a node that it has tested in the last day.
      - {name: health_check.env.HEALTH_VALIDITY_HOURS, value: 0}
