apiVersion: 1
providers:
  - name: Hexwake
    type: file
    options:
      path: /etc/grafana/dashboards
