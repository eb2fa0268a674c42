# docs/building.md describes the targets and the variables.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
override CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))
PYTHON ?= python3
export CARGO CARGO_TARGET_DIR CC CXX PROFILE

# wheel/build sets GGML_RS_TARGET and GGML_RS_RUSTC_ARGS. The target ends in a glibc version, which its folder does not.
CARGO_FLAGS := --locked $(if $(GGML_RS_TARGET),--target $(GGML_RS_TARGET))
OUTPUT := $(CARGO_TARGET_DIR)$(if $(GGML_RS_TARGET),/$(firstword $(subst ., ,$(GGML_RS_TARGET))))
TOOLS := $(OUTPUT)/tools
BUILT := $(OUTPUT)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# A prefix inside the build folder, which the demo, the tests and the archive use.
STAGE := $(BUILT)/stage
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE := ggml-rs-$(VERSION)-$(shell uname -m)-$(shell uname -s | tr A-Z a-z)
GGML_KIT ?= $(HOME)/.cache/ggml-kit
export GGML_KIT

.PHONY: all library command install demo test test-python test-models test-packaging test-wheel test-aarch64 conformance installed bench llama-demo headers dist wheel clean

all: library command
	@sh cmake/install.sh "$(BUILT)" "$(STAGE)" "$(TOOLS)"

# One compilation gives both libraries. Cargo.toml leaves the static one out, so that plain builds do not pay for it.
library:
	$(CARGO) rustc $(CARGO_FLAGS) --lib --profile $(PROFILE) --crate-type cdylib,staticlib -- $(GGML_RS_RUSTC_ARGS)

# The `ggml-rs` command, and the guest backend that it preloads.
command:
	$(CARGO) build $(CARGO_FLAGS) --profile tools -p ggml-rs-cli -p ggml-rs-guest

install: library command
	sh cmake/install.sh "$(BUILT)" "$(DESTDIR)$(PREFIX)" "$(TOOLS)"

demo: library
	@sh cmake/install.sh "$(BUILT)" "$(STAGE)"
	$(CC) -std=c11 -O2 examples/demo.c -I"$(STAGE)/include" -L"$(STAGE)/lib" -Wl,-rpath,"$(STAGE)/lib" \
		-lggml -lggml-cpu -lggml-base -lm -o "$(BUILT)/demo"
	@"$(BUILT)/demo"

test: all
	@c_tests/run "$(STAGE)" rust headers programs command

# These two also need conformance/requirements.txt.
test-python: all
	GGML_RS_LIBRARY="$(STAGE)/lib/libggml-base.so.1" PYTHONPATH=python $(PYTHON) -m pytest -q -p no:cacheprovider python/tests

test-models: all
	$(CARGO) build --locked --profile $(PROFILE) --manifest-path examples/minilm-rs/Cargo.toml
	$(PYTHON) conformance/faces.py "$(STAGE)" "$(BUILT)" $(CHECKS)

# Also needs CMake, pkg-config, git, and Python with NumPy.
test-packaging: all
	@PROFILE=$(PROFILE) c_tests/run "$(STAGE)" packages subprojects archives

# Builds the library twice more: for the wheel, and from a git URL.
test-wheel: wheel
	@c_tests/run "$(CARGO_TARGET_DIR)/wheel" wheels

# Also needs Rust's aarch64-unknown-linux-gnu target, aarch64-linux-gnu-gcc and qemu-aarch64.
TESTS ?= simd:: dtype:: kernel::
test-aarch64:
	CC_aarch64_unknown_linux_gnu=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
		$(CARGO) test --locked --lib --target aarch64-unknown-linux-gnu -- $(TESTS)
	@c_tests/run . cross

# These four first download and build upstream's programs, in GGML_KIT. See conformance/setup for what that needs.
conformance: all
	conformance/conform "$(STAGE)" $(CHECKS)

installed: all
	conformance/installed "$(STAGE)" $(CHECKS)

bench: all
	conformance/bench "$(STAGE)" $(if $(ROWS),'$(ROWS)')

PROMPT ?= What is the capital of France?
export PROMPT
llama-demo: all
	conformance/setup models
	@conformance/with "$(STAGE)/lib" llama-completion -m "$(GGML_KIT)/models/smollm2-Q8_0.gguf" \
		-p "$$PROMPT" -n 128 --temp 0 --single-turn < /dev/null

headers:
	GGML_RS_WRITE_HEADERS=1 $(CARGO) test --test it headers::
	$(PYTHON) python/generate.py

dist: library command
	rm -rf "$(BUILT)/$(ARCHIVE)"
	sh cmake/install.sh "$(BUILT)" "$(BUILT)/$(ARCHIVE)" "$(TOOLS)"
	tar -czf "$(BUILT)/$(ARCHIVE).tar.gz" -C "$(BUILT)" $(ARCHIVE)
	@echo "Wrote $(BUILT)/$(ARCHIVE).tar.gz"

wheel:
	wheel/build "$(CARGO_TARGET_DIR)/wheel"

clean:
	$(CARGO) clean
