global:
  scrape_interval: 15s
  scrape_timeout: 14s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: agentreach
    authorization:
      credentials_file: /run/secrets/metrics_token
    static_configs:
      - targets: ["agentreach:8000"]
