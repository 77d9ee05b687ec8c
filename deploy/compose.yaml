# Two replicas on one PostgreSQL. docs/guide/deployment.md says how to start, back up, restore and upgrade them.
name: openbox

x-replica: &replica
  build: {context: .., dockerfile: deploy/Containerfile}
  command:
    - serve
    - --host=0.0.0.0
    - --port=8787
    - --policy=/config/openbox.yaml
    - --tls-cert=/config/server.pem
    - --tls-key=/config/server.key
    - --public-url=${OPENBOX_PUBLIC_URL:?Set it in deploy/.env}
    - --log-format=json
  environment:
    OPENBOX_STORE: postgresql://openbox@db:5432/openbox
    PGPASSWORD: ${OPENBOX_DB_PASSWORD:?Set it in deploy/.env}
  # The folder, because a file that is mounted alone does not follow an editor that replaces it.
  volumes: ["./config:/config:ro"]
  depends_on:
    db: {condition: service_healthy}
  healthcheck:
    # The certificate is for the public name, so it is not checked on loopback.
    test:
      - CMD
      - python
      - -c
      - import httpx; httpx.get("https://127.0.0.1:8787/health", verify=False, trust_env=False).raise_for_status()
    interval: 10s
    timeout: 5s
    start_period: 30s
  init: true
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 20s

services:
  replica-1:
    <<: *replica
    ports: ["8787:8787"]
  replica-2:
    <<: *replica
    ports: ["8788:8787"]
  db:
    image: postgres:17
    environment:
      POSTGRES_USER: openbox
      POSTGRES_DB: openbox
      POSTGRES_PASSWORD: ${OPENBOX_DB_PASSWORD:?Set it in deploy/.env}
    volumes: ["db:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the image first runs a passing server on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=openbox]
      interval: 5s
    restart: unless-stopped

volumes:
  db:
