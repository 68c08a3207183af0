apiVersion: 1
providers:
  - name: warpfold
    type: file
    options:
      path: /etc/grafana/dashboards
