# Copy .env.example to .env and set its passwords, then: docker compose up --detach
name: lcabench

x-lcabench: &lcabench
  build: .
  env_file: .env
  environment: &environment
    LCABENCH_DATABASE_URL: postgresql://lcabench:${POSTGRES_PASSWORD:?Set it in .env}@postgres/lcabench
    LCABENCH_BROKER_URL: redis://:${REDIS_PASSWORD:?Set it in .env}@redis/0
  volumes: ["data:/data"]  # datasets and checkpoints, which the server and the workers must agree on
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # rotates
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *lcabench
  stop_grace_period: 30s
  healthcheck:
    test: find /tmp/alive -mmin -1 | grep -q .
    start_period: 60s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: lcabench
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    command: [postgres, -c, max_connections=300]
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, lcabench]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    # It carries only wake-ups, so it saves nothing.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?Set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env}
    restart: unless-stopped
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s

  migrate:
    <<: *lcabench
    command: [lcabench, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  server:
    <<: *lcabench
    command: [lcabench, serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    ports: ["${LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 60s

  worker:
    <<: *worker
    command: [lcabench, worker, --device, cpu, --alive-file, /tmp/alive]
    environment:
      <<: *environment
      OMP_NUM_THREADS: ${CPU_WORKER_THREADS:-2}
    deploy:
      replicas: ${CPU_WORKERS:-1}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [lcabench, worker, --device, "cuda:0", --alive-file, /tmp/alive]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  data:
  database:
