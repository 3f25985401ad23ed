# PostgreSQL, Temporal, its UI and any number of perdure workers. See docs/containers.md.
name: perdure

x-workspace: &workspace ${PERDURE_WORKSPACE:-${PWD}}
x-temporal-password: &temporal-password ${TEMPORAL_DB_PASSWORD:-temporal}

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 60s

services:
  postgres:
    image: postgres:16
    # Each of Temporal's four services has pools of its own, and so has each worker.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_PASSWORD: *temporal-password # the image insists on one; postgres-init.sql removes it
      TEMPORAL_DB_PASSWORD: *temporal-password
      PERDURE_DB_PASSWORD: ${PERDURE_DB_PASSWORD:-perdure}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/postgres-init.sql:/docker-entrypoint-initdb.d/perdure.sql:ro
    shm_size: 256m
    healthcheck:
      <<: *checks
      # Over TCP, because the Unix socket already answers while the databases are being created.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
    restart: unless-stopped

  temporal-schema:
    image: &admin-tools temporalio/admin-tools:1.31.2
    entrypoint: [sh, /temporal-schema.sh]
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: 5432
      SQL_USER: temporal
      SQL_PASSWORD: *temporal-password
    volumes:
      - ./deploy/temporal-schema.sh:/temporal-schema.sh:ro
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.31.2
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *temporal-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yml
      LOG_LEVEL: warn
    volumes:
      - ./deploy/temporal-tuning.yml:/etc/temporal/tuning.yml:ro
    ports:
      - 127.0.0.1:${TEMPORAL_PORT:-7233}:7233
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      # The image has no Temporal client. temporal-namespace waits for a real answer.
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
    restart: unless-stopped

  temporal-namespace:
    image: *admin-tools
    entrypoint: [sh, /temporal-namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes:
      - ./deploy/temporal-namespace.sh:/temporal-namespace.sh:ro
    depends_on:
      temporal: { condition: service_healthy }

  ui:
    image: temporalio/ui:2.52.0
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports:
      - 127.0.0.1:${TEMPORAL_UI_PORT:-8233}:8080
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, -Y, "off", "http://127.0.0.1:8080/"]
    restart: unless-stopped

  worker:
    build:
      context: .
      dockerfile: deploy/worker.Dockerfile
      args:
        WORKER_UID: ${PERDURE_UID:-1000}
        WORKER_GID: ${PERDURE_GID:-1000}
    command: >-
      perdure worker --metrics 0.0.0.0:9464 --health 0.0.0.0:9465
      --workspace "${PERDURE_WORKSPACE:-${PWD}}" ${PERDURE_WORKER_FLAGS:-}
    working_dir: *workspace
    environment:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      TEMPORAL_ADDRESS: temporal:7233
      PERDURE_HOME: /var/lib/perdure
      PERDURE_STORE: postgresql://perdure:${PERDURE_DB_PASSWORD:-perdure}@postgres/perdure
      PERDURE_UI_URL: http://127.0.0.1:${TEMPORAL_UI_PORT:-8233}
    volumes:
      - home:/var/lib/perdure
      - type: bind
        source: *workspace
        target: *workspace
        bind: { create_host_path: false }
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges=true
      # For bubblewrap. deploy/no-sandbox.yml takes these three back.
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
    init: true # reaps what agents' commands leave behind
    stop_grace_period: 75s # a worker drains for up to 60 s
    depends_on:
      postgres: { condition: service_healthy }
      temporal-namespace: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD, curl, --fail-with-body, --silent, --noproxy, "*", "http://127.0.0.1:9465/health"]
    restart: unless-stopped

volumes:
  postgres:
  home:
