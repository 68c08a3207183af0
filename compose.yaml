# `docker compose up` serves one GPU on 127.0.0.1:50051, with its dashboard on http://127.0.0.1:3000.
# deploy/compose.cpu.yaml and deploy/compose.remote.yaml vary it. See docs/deployment.md.
name: warpfold

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: local  # Unlike the default, it rotates.

services:
  warpfold:
    <<: *confined
    image: warpfold:cuda
    platform: linux/amd64  # The only one that the pinned packages cover.
    pull_policy: build
    build:
      context: .
      target: cuda
    init: true
    environment:
      # The port is published on the host's loopback alone.
      WARPFOLD_ALLOW_UNAUTHENTICATED: "true"
      WARPFOLD_SHUTDOWN_GRACE: "20"
      WARPFOLD_STATE_DIR: /var/lib/warpfold/state
    volumes: ["warpfold:/var/lib/warpfold"]
    ports: ["127.0.0.1:50051:50051"]
    stop_grace_period: 30s
    mem_limit: ${MEMORY_LIMIT:-16g}
    memswap_limit: ${MEMORY_LIMIT:-16g}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GPU:-0}"]
              capabilities: [gpu]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.3
    ports: ["127.0.0.1:9090:9090"]
    mem_limit: 1g
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.4.3
    depends_on: [prometheus]
    environment:
      # Anyone who reaches the port may look. There is no account, and so no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/warpfold.json
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    mem_limit: 1g
    tmpfs: [/tmp]
    volumes:
      - ./deploy/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/warpfold.yaml:ro
      - ./deploy/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/warpfold.yaml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/warpfold.json:ro
      - grafana:/var/lib/grafana

volumes:
  warpfold:
  prometheus:
  grafana:
