# For a Prometheus on the same host as the monitor. Copy rules.yml beside this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: ocsvm-monitor
    static_configs:
      - targets: ["127.0.0.1:10883"]

# To notify through Alertmanager rather than Grafana:
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["127.0.0.1:9093"]
