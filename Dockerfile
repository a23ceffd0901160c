FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/trainshed \
    && /opt/trainshed/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim-bookworm
# bubblewrap is the jobs' sandbox. Many machine-learning wheels need libgomp, and `git+` requirements need git.
# curl serves the health check, and socat the S3 gateway of docker-compose.yml.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap curl git libgomp1 skopeo socat umoci \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home trainshed \
    && install --directory --owner trainshed --group trainshed --mode 700 /var/lib/trainshed /var/cache/trainshed
COPY --from=build /opt/trainshed /opt/trainshed

ENV PATH=/opt/trainshed/bin:$PATH \
    TRAINSHED_HOME=/var/lib/trainshed \
    TRAINSHED_CACHE_DIR=/var/cache/trainshed
USER 1000:1000
WORKDIR /home/trainshed
VOLUME /var/lib/trainshed
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s CMD ["curl", "-fsS", "http://127.0.0.1:8000/healthz"]
CMD ["trainshed", "api", "--host", "0.0.0.0", "--port", "8000"]
