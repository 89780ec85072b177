# docker compose up --build                  the map on http://localhost:7700, Grafana on http://localhost:3000
# docker compose --profile load up --build   the same, under load
# docker compose --profile cluster up --build cluster-query prometheus grafana
#                                            three nodes, with their map on http://localhost:7710
#
# Nothing here has a token, so every port is published on loopback only.
name: hexwake

# Each service has an image of its own name, from the same cached build. Builds that shared a name could collide.
x-hexwake: &hexwake
  build: .
  pull_policy: build
  restart: unless-stopped
  environment:
    HEXWAKE_BROKERS: kafka:19092

x-health: &health
  interval: 5s
  timeout: 10s
  retries: 24

x-node: &node
  <<: *hexwake
  profiles: [cluster]
  command: >-
    ingest --cluster demo --replicas 2 --checkpoints file:///var/lib/checkpoints --data /var/lib/hexwake/data
    --listen 0.0.0.0:7701 --metrics 0.0.0.0:7702 --insecure
  depends_on:
    kafka: { condition: service_healthy }

services:
  kafka:
    image: apache/kafka:4.2.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # Other containers connect to INSIDE, and producers on the host to OUTSIDE.
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://0.0.0.0:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092,CONTROLLER://kafka:9093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/kafka/19092"]

  ingest:
    <<: *hexwake
    command: ingest --data /var/lib/hexwake/data --listen 0.0.0.0:7701 --metrics 0.0.0.0:7702 --insecure
    volumes: ["tablets:/var/lib/hexwake"]
    depends_on:
      kafka: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://ingest:7702/healthz"]

  query:
    <<: *hexwake
    command: query --ingest ingest:7701 --listen 0.0.0.0:7700 --allow-host query --insecure
    ports: ["127.0.0.1:7700:7700"]
    depends_on:
      ingest: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://query:7700/readyz"]

  loadgen:
    <<: *hexwake
    profiles: [load]
    restart: "no"
    command: loadgen --url http://query:7700 --metrics 0.0.0.0:7703 --rate ${RATE:-50000} --duration ${DURATION:-10m}
      --fences ${FENCES:-1000} --streams ${STREAMS:-10}
    depends_on:
      query: { condition: service_healthy }

  node-1:
    <<: *node
    environment: { HEXWAKE_BROKERS: "kafka:19092", HEXWAKE_ADVERTISE: "node-1:7701" }
    volumes: ["node-1:/var/lib/hexwake", "checkpoints:/var/lib/checkpoints"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://node-1:7702/healthz"]

  node-2:
    <<: *node
    environment: { HEXWAKE_BROKERS: "kafka:19092", HEXWAKE_ADVERTISE: "node-2:7701" }
    volumes: ["node-2:/var/lib/hexwake", "checkpoints:/var/lib/checkpoints"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://node-2:7702/healthz"]

  node-3:
    <<: *node
    environment: { HEXWAKE_BROKERS: "kafka:19092", HEXWAKE_ADVERTISE: "node-3:7701" }
    volumes: ["node-3:/var/lib/hexwake", "checkpoints:/var/lib/checkpoints"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://node-3:7702/healthz"]

  cluster-query:
    <<: *hexwake
    profiles: [cluster]
    command: query --cluster demo --listen 0.0.0.0:7710 --allow-host cluster-query --insecure
    ports: ["127.0.0.1:7710:7710"]
    depends_on: [node-1, node-2, node-3]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://cluster-query:7710/readyz"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO-, "http://prometheus:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/slo.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO-, "http://grafana:3000/api/health"]

volumes:
  kafka:
  tablets:
  node-1:
  node-2:
  node-3:
  checkpoints:
  prometheus:
  grafana:
