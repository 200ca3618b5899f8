FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY zupflow zupflow
COPY actors actors
COPY conformance conformance
RUN python -m venv /opt/zupflow \
    && /opt/zupflow/bin/pip install --no-cache-dir -c constraints.txt '.[postgres]'

FROM python:3.13-slim
COPY --from=build /opt/zupflow /opt/zupflow
RUN useradd --uid 10001 --home-dir /data --shell /usr/sbin/nologin zupflow \
    && install -d -o zupflow -m 700 /data
USER 10001
WORKDIR /data
VOLUME /data
ENV PATH=/opt/zupflow/bin:$PATH ZUPFLOW_LISTEN=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["zupflow"]
# On PostgreSQL, `serve --workers N` uses N cores.
CMD ["serve"]
