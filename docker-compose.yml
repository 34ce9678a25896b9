# A team's service: PostgreSQL, the server and its workers. docs/guide/service.md has the first steps,
# which put POSTGRES_PASSWORD and WORKER_TOKEN into .env.

x-tunewell: &tunewell
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-database: &database
  TUNEWELL_DB: postgresql://tunewell@postgres:5432/tunewell
  # Kept out of the URL, where some characters would need escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD into .env as docs/guide/service.md shows}

services:
  postgres:
    image: postgres:15
    user: postgres
    restart: unless-stopped
    command: [postgres, -c, max_connections=500]
    shm_size: 256mb
    environment:
      POSTGRES_USER: tunewell
      POSTGRES_DB: tunewell
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since a server that is still being set up answers on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tunewell]
      interval: 5s
      start_period: 60s

  server:
    <<: *tunewell
    command: [tunewell, serve, --host, 0.0.0.0, --port, "8765", --workers, "0"]
    environment:
      <<: *database
      TUNEWELL_DATA: /data
      TMPDIR: /var/tmp
    ports:
      - ${LISTEN:-127.0.0.1:8765}:8765
    volumes:
      - files:/data
      # Preparing a model would disturb the workers' timings, so it takes a turn too.
      - turns:/tmp
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8765/healthz")
      interval: 15s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *tunewell
    command: [tunewell, worker, --server, "http://server:8765"]
    environment:
      <<: *database
      # It may be empty, so that the command which makes it can run. No worker starts without it.
      TUNEWELL_TOKEN: ${WORKER_TOKEN:-}
      TMPDIR: /var/tmp
    volumes:
      # Workers on one machine take turns to measure, through a lock in this folder.
      - turns:/tmp
    depends_on:
      server: {condition: service_healthy}
    healthcheck:
      # The server lists a worker for as long as its heartbeat goes on.
      test:
        - CMD
        - python
        - -c
        - |
          import json, os, socket, urllib.request as web
          token = {"Authorization": "Bearer " + os.environ["TUNEWELL_TOKEN"]}
          reply = web.urlopen(web.Request("http://server:8765/v1/workers?limit=1000", None, token))
          assert any(socket.gethostname() in worker["name"] for worker in json.load(reply)["items"])
      interval: 60s
      timeout: 10s
      start_period: 60s

volumes:
  database:
  files:
  turns:
