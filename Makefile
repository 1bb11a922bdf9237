# `make demo` and `make test` install what they need. Whatever uses the lab needs root.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: demo test check lint unit e2e soak fuzz bench crds image push dist tools

LAB := tests/lab/lab
WITH_TOOLS := PATH=$$(scripts/install-tools path):$$PATH
RELEASE := cargo build --locked --release -p railkeeper --target-dir target
# The scale suite has a connection for each simulated worker.
BENCH := ulimit -n hard; cargo run --locked --release -p railkeeper-tests --bin bench --
E2E := cargo test --locked --workspace --features railkeeper-tests/lab --test e2e -- --test-threads=1

# Runs a command on the lab. A lab that was not running before is stopped afterwards, however that ends.
in-lab = $(LAB) run true 2>/dev/null || trap '$(LAB) down' EXIT; $(LAB) up; $(1)

demo: tools
	@$(call in-lab,cargo run --locked --quiet -p railkeeper-tests --no-default-features --bin demo)

test: check e2e

check: lint unit

lint: tools
	@scripts/install-tools lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features railkeeper-tests/lab -- -D warnings
	cargo clippy --locked -p railkeeper --no-default-features -- -D warnings
	$(WITH_TOOLS) cargo deny --locked check licenses bans sources
	git grep -lE '^(#!.*(ba)?sh$$|# shellcheck shell=)' | xargs shellcheck --external-sources
	$(WITH_TOOLS) helm lint --strict charts/railkeeper
	$(WITH_TOOLS) actionlint

unit: tools
	@scripts/install-tools browser
	cargo test --locked --workspace

e2e: tools
	@$(call in-lab,$(E2E) $(TEST))

soak: tools
	cargo test --locked --release -p railkeeper-core --lib simulation -- --ignored --nocapture
	@$(call in-lab,$(E2E) --ignored $(TEST))

fuzz: tools
	FUZZ_ROUNDS=$${FUZZ_ROUNDS:-100000} FUZZ_SEED=$${FUZZ_SEED:-$$RANDOM} cargo test --locked --workspace --test fuzz -- --nocapture

bench: tools
	@scripts/install-tools bench
ifeq ($(SUITE),scale)
	$(RELEASE)
	$(BENCH) scale
else
	@$(call in-lab,$(BENCH) $(SUITE))
endif

crds: tools
	UPDATE_CRDS=1 cargo test --locked --workspace --test definitions

image: tools
	$(RELEASE)
	image/build

push: image
	image/push $(IMAGE)

dist: tools
	$(if $(IMAGE),,$(error Say where the image will be: make dist IMAGE=registry.example.com/railkeeper))
	$(RELEASE) --no-default-features
	cp target/release/railkeeper target/release/kubectl-railkeeper
	$(RELEASE)
	scripts/dist $(IMAGE) target/release/railkeeper target/release/kubectl-railkeeper

tools:
	@scripts/install-tools build
