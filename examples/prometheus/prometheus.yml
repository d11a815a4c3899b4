# For a Prometheus on the monitor's host. From another, add `scheme: https`, and a tls_config with the
# viewer's ca_file, cert_file and key_file, and `server_name: railwatch-monitor.invalid`.
rule_files: [rules.yml]
scrape_configs:
  - job_name: railwatch
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:7445"]
