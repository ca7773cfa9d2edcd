# Build it in the root of a checkout. docs/deploying.md has the steps.
FROM python:3.11-slim AS build

ARG EXTRAS=fast
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY pcdc_async pcdc_async
COPY plugins plugins
COPY sql sql
RUN python -m venv /opt/pcdc-async \
    && /opt/pcdc-async/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.11-slim

RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/pcdc-async pcdc
COPY --from=build /opt/pcdc-async /opt/pcdc-async
ENV PATH=/opt/pcdc-async/bin:$PATH
USER 10001:10001
# Relative paths in the config lead here. With [state] in an SQLite file, mount a volume on it.
WORKDIR /var/lib/pcdc-async
# With no shell in between, SIGTERM and SIGHUP reach the daemon.
ENTRYPOINT ["pcdc-async"]
