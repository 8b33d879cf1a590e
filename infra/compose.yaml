# S3, Prefect and Dask on one machine: infra/make-env && docker compose -f infra/compose.yaml up --build
name: dnb

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run infra/make-env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run infra/make-env}

x-s3-client: &s3-client
  <<: *keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-prefect-client: &prefect-client
  PREFECT_API_URL: http://prefect-server:4200/api
  PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?run infra/make-env}

x-dnb: &dnb
  image: dnb:local
  pull_policy: never
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:exec", "/home/dnb:uid=10001,gid=10001"]

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway checks keys, so the master, volume server and filer stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    stop_grace_period: 45s

  make-bucket:
    <<: *dnb
    restart: on-failure
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('dnb', exist_ok=True)"]
    environment: *s3-client
    depends_on: [s3]

  prefect-server:
    <<: *dnb
    build: {context: .., dockerfile: infra/Dockerfile}
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?run infra/make-env}
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    tmpfs: ["/tmp:exec"]
    volumes: ["prefect:/home/dnb"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 2m

  prefect-worker:
    <<: *dnb
    command: [prefect, worker, start, --pool, dnb, --type, process, --install-policy, never]
    environment:
      <<: [*s3-client, *prefect-client]
    volumes: ["./dnb.toml:/etc/dnb/dnb.toml:ro"]
    depends_on:
      prefect-server: {condition: service_healthy}

  # It fails, and is restarted, until the worker has made the pool.
  deploy:
    <<: *dnb
    restart: on-failure
    command: [prefect, --no-prompt, deploy, --all, --prefect-file, /opt/dnb/prefect.yaml]
    environment:
      <<: *prefect-client
      DNB_CONFIG: /etc/dnb/dnb.toml
    depends_on: [prefect-worker]

  # Whoever reaches a Dask scheduler can run code on its workers, so it publishes no port.
  dask-scheduler:
    <<: *dnb
    command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]

  dask-worker:
    <<: *dnb
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    environment: *s3-client
    deploy: {replicas: 2}
    depends_on: [dask-scheduler]

volumes:
  s3:
  prefect:
