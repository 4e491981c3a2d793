global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: joyride
    # Each run in runs/, or in a sweep there, lists itself while it serves metrics. The path starts at this file.
    file_sd_configs:
      - files: [../../runs/.prometheus/*.json]
        refresh_interval: 5s
    # Compose's run, whatever its --run-dir.
    static_configs:
      - targets: ["head:9464"]
