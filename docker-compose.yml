# docs/serving.md describes the profiles and the variables.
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
  # Any SQLVERDICT_ setting can be put in .env.
  env_file:
    - path: .env
      required: false
  environment:
    SQLVERDICT_HOST: 0.0.0.0
    SQLVERDICT_PORT: "8000"
    SQLVERDICT_WORKERS: ${SQLVERDICT_WORKERS:-2}
    SQLVERDICT_API_KEY: ${SQLVERDICT_API_KEY:-}
    # .env may hold the trainer's token, which a server of strangers' SQL must not get.
    HF_TOKEN: ""
  read_only: true
  # Databases given as .sql scripts are built here.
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

  trainer:
    profiles: [train]
    build:
      context: .
      dockerfile: trainer/Dockerfile
    command: >-
      sqlverdict train ${SQLVERDICT_RECIPE:-shop}
      --out /runs/${SQLVERDICT_RUN:-first} --server http://reward:8000
    depends_on:
      reward:
        condition: service_healthy
    environment:
      SQLVERDICT_API_KEY: ${SQLVERDICT_API_KEY:-}
      SQLVERDICT_DEADLINE_S:
      HF_TOKEN:
      HF_ENDPOINT:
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
  runs:
  models:
