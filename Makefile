.PHONY: bench build demo dist test test-hosts test-kafka test-web lint setup

build: setup
	cargo build --release --locked

demo: build
	target/release/hexwake dev --demo

# A tarball and a .deb, in target/dist.
dist: build
	scripts/dist target/release/hexwake target/dist

test: setup
	cargo test --workspace --locked

# The tests that start Apache Kafka. Only two run at a time, since each starts a JVM.
test-kafka: setup
	scripts/kafka --fetch >/dev/null
	tools=$$(scripts/setup checks) && PATH="$$PATH:$$tools" \
	cargo test --workspace --locked --test system -- --ignored --test-threads 2 kafka:: --skip kafka::hosts

# Three brokers and three nodes in network namespaces, through seeded faults. It needs root.
test-hosts: setup
	scripts/kafka --fetch >/dev/null
	tools=$$(scripts/setup checks) && PATH="$$PATH:$$tools" \
	cargo test --workspace --locked --test system -- --ignored --nocapture kafka::hosts

# The map, in headless Chromium.
test-web: setup web/node_modules
	scripts/setup checks >/dev/null
	scripts/kafka --fetch >/dev/null
	cargo test --workspace --locked --no-run
	cd web && npm test

web/node_modules: web/package-lock.json
	cd web && npm ci --no-audit --no-fund

lint: setup web/node_modules
	cd web && npm run lint
	scripts/circles ingest query
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	cargo clippy --workspace --all-targets --locked -- -D warnings

# Hexwake beside ClickHouse, PostGIS and Redis. BENCH takes the options of bench/run.py.
bench: build
	scripts/setup peers
	scripts/kafka --fetch >/dev/null
	target/python/bin/python bench/run.py $(BENCH)

setup:
	@scripts/setup
