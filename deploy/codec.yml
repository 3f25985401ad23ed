# Lets the UI show large payloads and transcripts. See docs/temporal-ui.md.
services:
  codec:
    build:
      context: .
      dockerfile: deploy/worker.Dockerfile
    command: perdure codec --listen 0.0.0.0:8234
    environment:
      PERDURE_CODEC_TOKEN: ${PERDURE_CODEC_TOKEN:?Make one with openssl rand -hex 24}
      PERDURE_HOME: /var/lib/perdure
      PERDURE_STORE: postgresql://perdure:${PERDURE_DB_PASSWORD:-perdure}@postgres/perdure
    ports:
      - 127.0.0.1:${PERDURE_CODEC_PORT:-8234}:8234
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges=true
    depends_on:
      postgres: { condition: service_healthy }
    restart: unless-stopped

  ui:
    environment:
      TEMPORAL_CODEC_ENDPOINT: http://127.0.0.1:${PERDURE_CODEC_PORT:-8234}/${PERDURE_CODEC_TOKEN}
