# Build from the project's root: docker build -f docker/Dockerfile -t tailrace .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p tailrace

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/tailrace tailrace
COPY --from=build /src/target/release/tailrace /usr/local/bin/tailrace
USER 10001
WORKDIR /var/lib/tailrace
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["tailrace", "health", "8080"]
ENTRYPOINT ["tailrace"]
CMD ["run", "/etc/tailrace/tailrace.toml", "--listen", "0.0.0.0:8080"]
