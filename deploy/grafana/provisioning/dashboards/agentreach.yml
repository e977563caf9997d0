apiVersion: 1
providers:
  - name: agentreach
    type: file
    options:
      path: /etc/grafana/dashboards
