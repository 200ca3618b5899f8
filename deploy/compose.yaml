# Three nodes on PostgreSQL, behind nginx. docs/operations/deployment.md has the commands.
name: zupflow

x-node: &node
  build: ..
  # command: [serve, --workers, "2"] # for more cores; each worker needs 14 database connections
  restart: unless-stopped
  stop_grace_period: 30s # longer than ZUPFLOW_SHUTDOWN_SECONDS
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    ZUPFLOW_DATABASE: postgresql://zupflow@postgres/zupflow
    PGPASSWORD: ${DATABASE_PASSWORD:?Put DATABASE_PASSWORD in deploy/.env}
    ZUPFLOW_SECRET_KEY: ${ZUPFLOW_SECRET_KEY:?Put ZUPFLOW_SECRET_KEY in deploy/.env}
    ZUPFLOW_PUBLIC_URL: ${ZUPFLOW_PUBLIC_URL:-}
    ZUPFLOW_TRUSTED_PROXIES: 172.29.80.0/24
  depends_on:
    postgres: { condition: service_healthy }

services:
  node1: *node
  node2: *node
  node3: *node

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in deploy/.env}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    healthcheck:
      # Over TCP, which is closed while the image sets a new database up.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  nginx:
    image: nginx:stable
    restart: unless-stopped
    ports: ["127.0.0.1:8080:80"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      node1: { condition: service_healthy, restart: true }
      node2: { condition: service_healthy, restart: true }
      node3: { condition: service_healthy, restart: true }

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.80.0/24 }]

volumes:
  postgres:
