# docs/containers.md describes the profiles and the variables.
name: sqlverdict

x-reward-server: &reward-server
  build:
    context: .
    dockerfile: reward_server/Dockerfile
  # With no folder chosen, the bundled samples are served.
  command: sqlverdict serve ${SQLVERDICT_DB_DIR:+--db /databases}
  volumes:
    - type: bind
      source: ${SQLVERDICT_DB_DIR:-./db}
      target: /databases
      read_only: true
      bind:
        create_host_path: false
  # A server of strangers' SQL gets its settings and no other variable. A name without a value is
  # taken from the shell or .env, and stays unset if neither has it.
  environment: &reward-settings
    SQLVERDICT_HOST: 0.0.0.0
    SQLVERDICT_PORT: "8000"
    SQLVERDICT_WORKERS: ${SQLVERDICT_WORKERS:-2}
    SQLVERDICT_API_KEY:
    SQLVERDICT_BODY_TIMEOUT_S:
    SQLVERDICT_CACHE_MB:
    SQLVERDICT_CPU_FLOOR_S:
    SQLVERDICT_DRAIN_S:
    SQLVERDICT_FOLLOW_SYMLINKS:
    SQLVERDICT_FRAMEWORK_OPTIONS:
    SQLVERDICT_GOLD_COST_RATIO:
    SQLVERDICT_HEADER_TIMEOUT_S:
    SQLVERDICT_LOG_EVERY_S:
    SQLVERDICT_MAX_BODY_MB:
    SQLVERDICT_MAX_BODY_VALUES:
    SQLVERDICT_MAX_BUILD_FILE_MB:
    SQLVERDICT_MAX_BUILD_MEMORY_MB:
    SQLVERDICT_MAX_BUILD_S:
    SQLVERDICT_MAX_DB_SQL_MB:
    SQLVERDICT_DB_SQL_CACHE_MB:
    SQLVERDICT_MAX_CANDIDATES:
    SQLVERDICT_MAX_CONNECTIONS:
    SQLVERDICT_MAX_CPU_S:
    SQLVERDICT_MAX_EXECUTE_MB:
    SQLVERDICT_MAX_HEADER_KB:
    SQLVERDICT_MAX_HEAP_MB:
    SQLVERDICT_MAX_INDEX_MB:
    SQLVERDICT_MAX_INDEX_S:
    SQLVERDICT_MAX_ITEMS:
    SQLVERDICT_MAX_MESSAGE_KB:
    SQLVERDICT_MAX_OPEN_DATABASES:
    SQLVERDICT_MAX_QUEUED_ITEMS:
    SQLVERDICT_MAX_QUEUED_MB:
    SQLVERDICT_MAX_RESULT_MB:
    SQLVERDICT_MAX_ROWS:
    SQLVERDICT_MAX_SESSIONS:
    SQLVERDICT_MAX_SQL_CHARS:
    SQLVERDICT_MAX_VALUE_MB:
    SQLVERDICT_NOW:
    SQLVERDICT_POSTGRES_BIN:
    SQLVERDICT_SESSION_IDLE_S:
    SQLVERDICT_STALL_LIMIT_S:
    SQLVERDICT_STEP_FLOOR:
    SQLVERDICT_VARIANT_CACHE_MB:
  read_only: true
  # Databases given as .sql scripts are built here, and so are the indexes of values.
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: ${SQLVERDICT_MEMORY:-4g}
  pids_limit: 256
  # Longer than --drain-s, so that Docker does not cut a drain short.
  stop_grace_period: 110s
  restart: unless-stopped

services:
  reward:
    <<: *reward-server
    ports: ["127.0.0.1:${SQLVERDICT_PUBLISHED_PORT:-8000}:8000"]

  postgres:
    <<: *reward-server
    profiles: [postgres]
    build:
      context: .
      dockerfile: reward_server/Dockerfile
      args:
        POSTGRES: "yes"
    command: sqlverdict serve --postgres /dumps ${SQLVERDICT_DB_DIR:+--db /databases}
    environment:
      <<: *reward-settings
      XDG_CACHE_HOME: /cache
    volumes:
      - restored:/cache
      - type: bind
        source: ${SQLVERDICT_DUMP_DIR:-./dumps}
        target: /dumps
        read_only: true
        bind:
          create_host_path: false
      - type: bind
        source: ${SQLVERDICT_DB_DIR:-./db}
        target: /databases
        read_only: true
        bind:
          create_host_path: false
    ports: ["127.0.0.1:${SQLVERDICT_POSTGRES_PORT:-8001}:8000"]
    # A first start restores the dumps.
    healthcheck:
      start_period: 10m

  trainer:
    profiles: [train]
    build:
      context: .
      dockerfile: trainer/Dockerfile
      args:
        EXTRA: ${SQLVERDICT_EXTRA:-train}
        TORCH_BUILD: ${SQLVERDICT_TORCH_BUILD:-}
        PACKAGES: ${SQLVERDICT_PACKAGES:-}
    command: >-
      sqlverdict train ${SQLVERDICT_RECIPE:-shop}
      --out /runs/${SQLVERDICT_RUN:-first} --server http://reward:8000
    depends_on:
      reward:
        condition: service_healthy
    environment:
      SQLVERDICT_API_KEY:
      SQLVERDICT_DEADLINE_S:
      HF_ENDPOINT:
      HF_HUB_OFFLINE:
      HF_TOKEN:
      WANDB_API_KEY:
      WANDB_BASE_URL:
      WANDB_ENTITY:
      WANDB_MODE:
      WANDB_PROJECT:
    volumes:
      - runs:/runs
      - models:/models
      - type: bind
        source: ${SQLVERDICT_TASKS_DIR:-./data}
        target: /tasks
        read_only: true
        bind:
          create_host_path: false
    init: true
    shm_size: 1g

  replica-1:
    <<: *reward-server
    profiles: [scale]

  replica-2:
    <<: *reward-server
    profiles: [scale]

  proxy:
    profiles: [scale]
    image: haproxy:3.2-alpine
    depends_on:
      replica-1:
        condition: service_healthy
      replica-2:
        condition: service_healthy
    environment:
      PROXY_BIND: 0.0.0.0:8080
      REPLICA_1: replica-1:8000
      REPLICA_2: replica-2:8000
    volumes:
      - ./reward_server/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports: ["127.0.0.1:${SQLVERDICT_PROXY_PORT:-8080}:8080"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 2g
    pids_limit: 256
    restart: unless-stopped

volumes:
  restored:
  runs:
  models:
