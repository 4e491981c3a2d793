global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: joyride
    static_configs:
      - targets: ["head:9464"]
