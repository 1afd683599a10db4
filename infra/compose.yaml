# A Prefect server on PostgreSQL, with workers that share a store in the volume at /data.
# docs/operating.md lists the commands.
name: fairbios

x-cpu-image: &cpu-image
  image: fairbios:cpu
  pull_policy: build
  build:
    context: ..
    dockerfile: infra/cpu.Dockerfile
    args: [TORCH_INDEX_URL]

x-client: &client
  init: true
  depends_on:
    server: {condition: service_healthy}
  volumes: [data:/data]
  environment:
    PREFECT_API_URL: http://server:4200/api
    PREFECT_API_AUTH_STRING: &login ${FAIRBIOS_LOGIN:?Set FAIRBIOS_LOGIN to USER:PASSWORD}
    HF_HOME: /data/huggingface
    # Inherited from the host, if set.
    HF_TOKEN:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_DEFAULT_REGION:

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 24

  server:
    <<: *cpu-image
    restart: unless-stopped
    init: true
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200", --analytics-off]
    depends_on:
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:4200:4200"]
    volumes: [server:/data]
    environment:
      PREFECT_HOME: /data
      PREFECT_SERVER_API_AUTH_STRING: *login
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/ui
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *database-password
      # In-memory leases are lost on restart, and a crashed run would then never release its slot.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      retries: 60

  # Run manually, with arguments: docker compose run --rm deploy --out /data/bios
  deploy:
    <<: [*cpu-image, *client]
    profiles: [deploy]
    entrypoint: [fairbios, deploy]

  cpu-worker:
    <<: [*cpu-image, *client]
    restart: unless-stopped
    command: [prefect, worker, start, --type, process, --pool, fairbios-cpu]

  gpu-worker:
    <<: *client
    profiles: [gpu]
    image: fairbios:gpu
    pull_policy: build
    build:
      context: ..
      dockerfile: infra/gpu.Dockerfile
      args:
        TORCH_INDEX_URL: ${GPU_TORCH_INDEX_URL:-}
    restart: unless-stopped
    command: [prefect, worker, start, --type, process, --pool, fairbios-gpu]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  data:
  postgres:
  server:
