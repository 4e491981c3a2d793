# A Ray head with the learner, workers, Joyride's page, Prometheus and Grafana. docs/clusters.md has the commands.
name: joyride

x-ray-node: &ray-node
  build: &image
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  shm_size: 2gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?choose a secret, as in export RAY_AUTH_TOKEN=$$(openssl rand -hex 32)}
    RAY_USAGE_STATS_ENABLED: "0"
    RAY_USAGE_STATS_REPORT_URL: disabled

services:
  head:
    <<: *ray-node
    hostname: head  # under which the run lists itself for Prometheus, which then scrapes it once
    # The run starts once NODES nodes are up, this one included. Later ones take over groups as they join.
    # deploy/compose.gpu.yml sets DEVICE_FLAG.
    command:
      - sh
      - -c
      - >-
        ray start --head --node-ip-address=$$(hostname -i) --port=6379 --num-cpus=1
        --object-store-memory=1500000000 --include-dashboard=false
        && exec joyride train $$DEVICE_FLAG ${TRAIN:-pong --preset impala} --address $$(hostname -i):6379
        --metrics-port 9464 --set layout.metrics_host=0.0.0.0 --set layout.nodes=${NODES:-2}
    volumes:
      - runs:/home/joyride/runs
    # So that it stops first, and can still checkpoint the shards that workers hold.
    depends_on: [worker]
    stop_grace_period: 2m
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9464/metrics"]
      interval: 15s
      start_period: 2m

  worker:
    <<: *ray-node
    command:
      - sh
      - -c
      - >-
        exec ray start --address=head:6379 --node-ip-address=$$(hostname -i) --num-cpus=${WORKER_CPUS:-2}
        --object-store-memory=1000000000 --block
    # It exits when it cannot reach the head, and joins again as a new node.
    restart: unless-stopped
    healthcheck:
      test: [CMD, pidof, raylet]
      interval: 15s
      start_period: 2m

  dashboard:
    build: *image
    init: true
    # It needs a token, which `docker compose logs dashboard` shows in the address to open.
    command: [joyride, dashboard, runs, --host, 0.0.0.0, --port, "8470"]
    volumes:
      - runs:/home/joyride/runs  # writable, for the page's Stop
    ports: ["127.0.0.1:8470:8470"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8470/static/icon.svg"]  # needs no token
      interval: 15s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - runs:/runs:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 15s

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/joyride.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus:
        condition: service_healthy
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 15s

volumes:
  runs:
  prometheus:
