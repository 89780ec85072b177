.PHONY: build demo test test-kafka lint setup

build: setup
	cargo build --release --locked

demo: build
	target/release/hexwake dev --demo

test: setup
	cargo test --workspace --locked

# The tests that start Apache Kafka. They run one at a time, since each starts a JVM.
test-kafka: setup
	scripts/setup checks
	scripts/kafka --fetch >/dev/null
	cargo test --workspace --locked --test system -- --ignored --test-threads 1 kafka::

lint: setup
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	cargo clippy --workspace --all-targets --locked -- -D warnings

setup:
	@scripts/setup
