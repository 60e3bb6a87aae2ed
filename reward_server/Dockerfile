# Build from the repository's root: docker build -f reward_server/Dockerfile .
ARG BASE=python:3.11-slim
FROM ${BASE} AS build
ARG POSTGRES=
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY reward_server/sqlverdict reward_server/sqlverdict
COPY trainer/sqlverdict_train trainer/sqlverdict_train
COPY db db
COPY data/shop data/shop
RUN python -m venv /opt/sqlverdict \
 && /opt/sqlverdict/bin/pip install --no-cache-dir --constraint constraints.txt ".${POSTGRES:+[postgres]}"

FROM ${BASE}
# Any value adds Debian's PostgreSQL. It needs its user to have a name.
ARG POSTGRES=
RUN if [ -n "$POSTGRES" ]; then \
      mkdir -p /etc/postgresql-common/createcluster.d /cache \
      && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf \
      && apt-get update && apt-get install -y --no-install-recommends postgresql \
      && rm -rf /var/lib/apt/lists/* \
      && useradd --uid 10001 --no-create-home sqlverdict && chown 10001 /cache; \
    fi
COPY --from=build /opt/sqlverdict /opt/sqlverdict
ENV PATH=/opt/sqlverdict/bin:$PATH \
    XDG_CACHE_HOME=/opt/sqlverdict/cache \
    SQLVERDICT_HOST=0.0.0.0 \
    SQLVERDICT_PORT=8000
# Built now, so that the running container writes nothing.
RUN python -c "from sqlverdict.samples import sample_databases; sample_databases()"
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s --retries=3 \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['SQLVERDICT_PORT']), timeout=4); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["sqlverdict", "serve"]
