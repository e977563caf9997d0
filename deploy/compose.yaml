# The service on PostgreSQL, with Prometheus and Grafana. See docs/guides/service.md.
# Validated with `docker compose config`, and never run.
name: agentreach

services:
  agentreach:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, "${AGENT:?as module:attribute}", --host, 0.0.0.0]
    init: true
    environment:
      AGENTREACH_TOKEN: ${AGENTREACH_TOKEN:?at least 24 characters}
      AGENTREACH_METRICS_TOKEN: ${AGENTREACH_METRICS_TOKEN:?at least 24 characters}
      AGENTREACH_STATE_URL: postgresql://agentreach@postgres/agentreach
      PGPASSWORD: ${POSTGRES_PASSWORD:?any text}
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      ANTHROPIC_API_KEY:
    volumes:
      - workspace:/workspace
      - type: bind
        source: ${AGENT_FOLDER:?the full path of the folder with the agent and agentreach.yaml}
        target: /agents
        read_only: true
      # Without this file the tools would run without their policy, so it may not be missing.
      - type: bind
        source: ${AGENT_FOLDER}/agentreach.yaml
        target: /workspace/agentreach.yaml
        read_only: true
        bind: {create_host_path: false}
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      postgres: {condition: service_healthy}
    # The notice, the drain, and a write that is then still running.
    stop_grace_period: 60s
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: agentreach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # By TCP, since the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agentreach]
      interval: 5s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    secrets: [metrics_token]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?any text}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: {condition: service_healthy}
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 30s

secrets:
  metrics_token: {environment: AGENTREACH_METRICS_TOKEN}

volumes:
  workspace:
  postgres:
  prometheus:
  grafana:
