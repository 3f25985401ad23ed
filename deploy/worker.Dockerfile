# Trixie's bubblewrap has the overlays that trees use.
FROM python:3.11-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bash bubblewrap ca-certificates curl git ripgrep \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY engine /src/engine
COPY activities /src/activities
COPY workflows /src/workflows
RUN cd /src && pip install --no-cache-dir -c constraints.txt '.[otel,postgres]'

# These should be the workspace's owner's, or git refuses the repository.
ARG WORKER_UID=1000
ARG WORKER_GID=1000
# A new volume takes its owner and mode from the folder that it covers.
RUN groupadd --non-unique --gid "$WORKER_GID" perdure \
    && useradd --non-unique --no-log-init --create-home --uid "$WORKER_UID" --gid perdure perdure \
    && install -d -o perdure -g perdure -m 700 /var/lib/perdure

USER perdure
ENV PERDURE_HOME=/var/lib/perdure
CMD ["perdure", "worker"]
