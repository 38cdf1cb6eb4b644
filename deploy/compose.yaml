# A broker, the monitor, Prometheus and Grafana, reachable from this machine only:
#   GRAFANA_PASSWORD=... docker compose -f deploy/compose.yaml up --build --detach
name: ocsvm-monitor

services:
  mosquitto:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./compose/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data

  monitor:
    build: {context: .., dockerfile: deploy/Containerfile}
    restart: unless-stopped
    # PID 1 forwards SIGHUP. Send it with `exec`: `docker kill` disables the restart policy.
    init: true
    stop_grace_period: 2m
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp, "/run/ocsvm-monitor:uid=10883,mode=700"]
    ports: ["127.0.0.1:10883:10883"]
    volumes:
      # Mount the directory: an editor that replaces the file would break a single-file mount.
      - ./compose/config:/etc/ocsvm-monitor:ro
      - state:/var/lib/ocsvm-monitor

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the admin user}
    volumes:
      - ./compose/datasource.yml:/etc/grafana/provisioning/datasources/ocsvm-monitor.yml:ro
      - ./grafana/provisioning/alerting:/etc/grafana/provisioning/alerting:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards/ocsvm-monitor:ro
      - grafana:/var/lib/grafana

volumes: {mosquitto: {}, state: {}, prometheus: {}, grafana: {}}
