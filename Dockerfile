# BASE is any image with Python 3.11+ and its venv module.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY . /src
RUN python3 -m venv /opt/sessync \
    && /opt/sessync/bin/pip install --no-cache-dir /src \
    && /opt/sessync/bin/pip uninstall --yes pip setuptools \
    && find /opt/sessync/lib/*/site-packages/botocore/data -mindepth 1 -maxdepth 1 -type d \
        ! -name s3 ! -name sts ! -name 'sso*' ! -name signin -exec rm -r {} +

FROM ${BASE}
COPY --from=build /opt/sessync /opt/sessync
# Open to any uid, since the sidecar must run as the agent's.
RUN mkdir -m 1777 /claude /state /store
ENV PATH=/opt/sessync/bin:$PATH \
    HOME=/state \
    XDG_STATE_HOME=/state \
    CLAUDE_CONFIG_DIR=/claude \
    SESSYNC_REQUIRE_STORE=1 \
    SESSYNC_LOG_FORMAT=json
USER 1000:1000
EXPOSE 9477
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m \
    CMD ["python", "-m", "sessync.service.probe", "GET", "/readyz"]
ENTRYPOINT ["sessync"]
CMD ["daemon", "--listen", "0.0.0.0:9477"]
