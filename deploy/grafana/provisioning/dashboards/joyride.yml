apiVersion: 1
providers:
  - name: joyride
    type: file
    options:
      path: /etc/grafana/dashboards
