# docs/building.md describes the targets and the variables.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
override CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))
export CARGO CARGO_TARGET_DIR CC CXX

BUILT := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# A prefix inside the build folder, which the demo, the tests and the archive use.
STAGE := $(BUILT)/stage
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE := ggml-rs-$(VERSION)-$(shell uname -m)-$(shell uname -s | tr A-Z a-z)
GGML_KIT ?= $(HOME)/.cache/ggml-kit
export GGML_KIT

.PHONY: all library install demo test test-packaging test-aarch64 conformance bench llama-demo headers dist clean

all: library
	@sh cmake/install.sh "$(BUILT)" "$(STAGE)"

# One compilation gives both libraries. Cargo.toml leaves the static one out, so that plain builds do not pay for it.
library:
	$(CARGO) rustc --locked --lib --profile $(PROFILE) --crate-type cdylib,staticlib

install: library
	sh cmake/install.sh "$(BUILT)" "$(DESTDIR)$(PREFIX)"

demo: all
	$(CC) -std=c11 -O2 examples/demo.c -I"$(STAGE)/include" -L"$(STAGE)/lib" -Wl,-rpath,"$(STAGE)/lib" \
		-lggml -lggml-cpu -lggml-base -lm -o "$(BUILT)/demo"
	@"$(BUILT)/demo"

test: all
	@c_tests/run "$(STAGE)" rust headers programs

# Also needs CMake, pkg-config, git, and Python with NumPy.
test-packaging: all
	@PROFILE=$(PROFILE) c_tests/run "$(STAGE)" packages subprojects archives

# Also needs Rust's aarch64-unknown-linux-gnu target, aarch64-linux-gnu-gcc and qemu-aarch64.
TESTS ?= simd:: kernel::
test-aarch64:
	CC_aarch64_unknown_linux_gnu=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
		$(CARGO) test --locked --lib --target aarch64-unknown-linux-gnu -- $(TESTS)

# These three first download and build upstream's programs, in GGML_KIT. See conformance/setup for what that needs.
conformance: all
	conformance/conform "$(STAGE)" $(CHECKS)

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

dist: library
	rm -rf "$(BUILT)/$(ARCHIVE)"
	sh cmake/install.sh "$(BUILT)" "$(BUILT)/$(ARCHIVE)"
	tar -czf "$(BUILT)/$(ARCHIVE).tar.gz" -C "$(BUILT)" $(ARCHIVE)
	@echo "Wrote $(BUILT)/$(ARCHIVE).tar.gz"

clean:
	$(CARGO) clean
