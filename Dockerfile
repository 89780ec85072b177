FROM mambaorg/micromamba:2.3.0 AS micromamba
FROM node:22.18.0-bookworm-slim AS node

FROM rust:1.95.0-bookworm AS build
# micromamba fetches a prebuilt RocksDB, and npm builds the map.
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY --from=node /usr/local/bin/ /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/ /usr/local/lib/node_modules/
WORKDIR /source
COPY Cargo.toml ./
COPY scripts/setup scripts/
RUN scripts/setup
COPY . .
RUN make dist

FROM debian:12.11-slim
COPY --from=build /source/target/dist/*.deb /tmp/
# The user comes first, so that the package takes this one, whose number is fixed.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/hexwake hexwake \
    && apt-get update \
    && apt-get install -y --no-install-recommends curl /tmp/hexwake*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/hexwake*.deb \
    && install -d -o hexwake /var/lib/checkpoints
USER 10001
WORKDIR /var/lib/hexwake
ENTRYPOINT ["hexwake"]
