# One image for the Prefect server and worker and the Dask scheduler and workers, so that their versions agree.
# From the repository's root: docker build -f infra/Dockerfile -t dnb .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/dnb UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --locked --no-dev --no-install-project
COPY dnb dnb
COPY flows/dnb_flows flows/dnb_flows
RUN uv sync --locked --no-dev --no-editable
# A cluster manager's client, such as --build-arg PACKAGES=dask-kubernetes. Gateway's should match its server.
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || uv pip install --python /opt/dnb $PACKAGES
# Dask Gateway and dask-kubernetes call dask-scheduler and dask-worker, which recent Dask lacks.
RUN cd /opt/dnb/bin && for role in scheduler worker; do \
      printf '#!/bin/sh\nexec /opt/dnb/bin/dask %s "$@"\n' $role > dask-$role && chmod 755 dask-$role; \
    done

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home dnb
COPY --from=build /opt/dnb /opt/dnb
COPY flows/prefect.yaml /opt/dnb/prefect.yaml
# Only the home folder and /tmp need be writable.
ENV PATH=/opt/dnb/bin:$PATH \
    HOME=/home/dnb \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/tmp/numba \
    PREFECT_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false
USER 10001:10001
WORKDIR /home/dnb
CMD ["dnb", "--help"]
