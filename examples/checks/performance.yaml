# Record a baseline while the cluster is known to be healthy: railwatch check baseline performance.yaml
name: performance
health_checks:
  - name: HEALTH_CHECK_NCCL_PERFORMANCE
    timeout: 30m
    performance_health_check_config:
      topology_level: TOPOLOGY_LEVEL_BLOCK
      min_node_count: 4
      nccl_performance_health_check_config:
        benchmarks: [all_reduce_perf, all_gather_perf, alltoall_perf]

  # Each node's config must have this model under agent.models.
  - name: HEALTH_CHECK_NEMO_PERFORMANCE
    timeout: 2h
    health_check_params:
      - {name: MIN_MFU, value: 0.35}
    performance_health_check_config:
      topology_level: TOPOLOGY_LEVEL_BLOCK
      max_node_count: 8
      nemo_performance_health_check_config:
        models: [llama2-7b]
