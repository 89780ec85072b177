FROM mambaorg/micromamba:2.3.0 AS micromamba
FROM node:22.18.0-bookworm-slim AS node

FROM rust:1.95.0-bookworm AS build
# micromamba fetches a prebuilt RocksDB, and npm builds the map.
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY --from=node /usr/local/bin/ /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/ /usr/local/lib/node_modules/
ENV HEXWAKE_CACHE=/opt/hexwake
WORKDIR /source
COPY Cargo.toml ./
COPY scripts/setup scripts/
RUN scripts/setup
COPY . .
# Without the prebuilt RocksDB, the bundled one is compiled in, and this directory stays empty.
RUN make build && mkdir -p /opt/hexwake && rm -f /opt/hexwake/rocksdb-*/lib/*.a

FROM debian:12.11-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libcurl4 libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/hexwake --create-home hexwake \
    && install -d -o hexwake /var/lib/checkpoints
# The binary finds RocksDB where it was linked.
COPY --from=build /opt/hexwake /opt/hexwake
COPY --from=build /source/target/release/hexwake /usr/local/bin/
USER 10001
WORKDIR /var/lib/hexwake
ENTRYPOINT ["hexwake"]
