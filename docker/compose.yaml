# MySQL with the demo schema, Kafka, and Tailrace between them: docker compose -f docker/compose.yaml up
name: tailrace

services:
  mysql:
    image: mysql:8.4
    command: [--gtid-mode=ON, --enforce-gtid-consistency=ON, "--default-time-zone=+08:00"]
    environment:
      MYSQL_ALLOW_EMPTY_PASSWORD: "yes"
      # The image's client reads the migrations in this encoding.
      LANG: C.UTF-8
    ports: ["127.0.0.1:${MYSQL_PORT:-3306}:3306"]
    volumes: ["../migrations:/docker-entrypoint-initdb.d:ro"]

  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]

  tailrace:
    build: { context: .., dockerfile: docker/Dockerfile }
    depends_on: [mysql, kafka]
    restart: on-failure
    ports: ["127.0.0.1:8080:8080"]
    environment:
      MYSQL_PASSWORD: cdc-secret
    volumes: ["./tailrace.toml:/etc/tailrace/tailrace.toml:ro", "state:/var/lib/tailrace"]

volumes:
  state:
