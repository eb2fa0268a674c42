# docs/building.md describes the targets and the variables.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
override CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))
PYTHON ?= python3
export CARGO CARGO_TARGET_DIR CC CXX NM PROFILE

# Rust's name of the target. That of wheel/build ends in a glibc version, which its folder does not.
CROSS := $(firstword $(subst ., ,$(GGML_RS_TARGET)))
RUST_TARGET := $(or $(CROSS),$(shell rustc --print host-tuple))
CARGO_FLAGS := --locked $(if $(CROSS),--target $(GGML_RS_TARGET))
OUTPUT := $(CARGO_TARGET_DIR)$(if $(CROSS),/$(CROSS))
BUILT := $(OUTPUT)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# Any build of the crate, even as a dependency, writes libggml.so, and cargo does not notice that another one has.
# So the library that is installed has a folder to itself.
LIBRARY_TARGET_DIR := $(CARGO_TARGET_DIR)/library
LIBRARY := $(LIBRARY_TARGET_DIR)$(if $(CROSS),/$(CROSS))/$(notdir $(BUILT))
# The packages of the command and the guest backend that the target has.
TOOL_PACKAGES := $(if $(filter x86_64-%-linux-gnu aarch64-%-linux-gnu x86_64-%-linux-musl aarch64-%-linux-musl,$(RUST_TARGET)),cli guest) \
	$(if $(findstring windows,$(RUST_TARGET)),guest)
TOOLS := $(if $(strip $(TOOL_PACKAGES)),$(OUTPUT)/tools)
# A prefix inside the build folder, which the demo, the tests and the archive use.
STAGE := $(BUILT)/stage
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE := ggml-rs-$(VERSION)-$(word 1,$(subst -, ,$(RUST_TARGET)))-$(word 3,$(subst -, ,$(RUST_TARGET)))

# When cross-compiling, a CC that was given is the target's, and links too. The wheel's build brings its own.
ifneq ($(and $(filter $(CROSS),$(GGML_RS_TARGET)),$(filter-out cc,$(CC))),)
export HOST_CC ?= cc
export CARGO_TARGET_$(shell echo $(CROSS) | tr a-z- A-Z_)_LINKER ?= $(CC)
endif

GGML_KIT ?= $(HOME)/.cache/ggml-kit
export GGML_KIT

.PHONY: all library command install demo run-demo test test-networks test-python test-models test-packaging test-wheel test-aarch64 test-qemu test-windows conformance installed bench llama-demo headers dist wheel clean

all: library command
	@sh cmake/install.sh "$(LIBRARY)" "$(STAGE)" "$(TOOLS)"

# One compilation gives both libraries. Cargo.toml leaves the static one out, so that plain builds do not pay for it.
library:
	$(CARGO) rustc $(CARGO_FLAGS) --lib --profile $(PROFILE) --crate-type cdylib,staticlib --target-dir "$(LIBRARY_TARGET_DIR)" \
		-- $(GGML_RS_RUSTC_ARGS)

# The `ggml-rs` command, and the guest backend that it preloads.
command:
	$(if $(TOOLS),$(CARGO) build $(CARGO_FLAGS) --profile tools $(TOOL_PACKAGES:%=-p ggml-rs-%))

install: library command
	sh cmake/install.sh "$(LIBRARY)" "$(DESTDIR)$(PREFIX)" "$(TOOLS)"

# The demo never leaves this machine, so it has only this processor's kernels, in a build folder of its own.
demo:
	@GGML_RS_NATIVE=1 $(MAKE) --no-print-directory run-demo CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)/native"

run-demo: library
	@sh cmake/install.sh "$(LIBRARY)" "$(STAGE)"
	$(CC) -std=c11 -O2 examples/demo.c -I"$(STAGE)/include" -L"$(STAGE)/lib" -Wl,-rpath,"$(STAGE)/lib" \
		-lggml -lggml-cpu -lggml-base -lm -o "$(BUILT)/demo"
	@"$(BUILT)/demo"

test: all
	@c_tests/run "$(STAGE)" rust headers programs command

test-networks:
	GGML_RS_TEST_ROUNDS=$(or $(ROUNDS),30) $(CARGO) test --locked --lib cpu::networks::

# These two also need conformance/requirements.txt.
test-python: all
	GGML_RS_LIBRARY="$(STAGE)/lib/libggml-base.so.1" PYTHONPATH=python $(PYTHON) -m pytest -q -rfEs -p no:cacheprovider python/tests

test-models: all
	$(CARGO) build --locked --profile $(PROFILE) --manifest-path examples/minilm-rs/Cargo.toml --target-dir "$(CARGO_TARGET_DIR)/minilm-rs"
	$(PYTHON) conformance/faces.py "$(STAGE)" "$(CARGO_TARGET_DIR)/minilm-rs/$(notdir $(BUILT))" $(CHECKS)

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

# Also needs Rust's x86_64-pc-windows-gnu target, MinGW-w64 and Wine.
MINGW := GGML_RS_TARGET=x86_64-pc-windows-gnu CC=x86_64-w64-mingw32-gcc CXX=x86_64-w64-mingw32-g++ NM=x86_64-w64-mingw32-nm
test-windows:
	$(MAKE) install $(MINGW) PREFIX="$(CARGO_TARGET_DIR)/windows" DESTDIR=
	@$(MINGW) c_tests/windows/with-wine "$(CARGO_TARGET_DIR)/wine" c_tests/run "$(CARGO_TARGET_DIR)/windows" $(or $(CHECKS),portable windows llama guest)

# Linux on the processor that QEMU calls ARCH. Also needs Rust's target, and Debian's cross compilers and QEMU, for it.
test-qemu: ARCH ?= aarch64
test-qemu: GNU = $(ARCH)-linux-gnu
test-qemu: EMULATED = GGML_RS_TARGET=$(ARCH:riscv64=riscv64gc)-unknown-linux-gnu CC=$(GNU)-gcc CXX=$(GNU)-g++ NM=$(GNU)-nm
test-qemu:
	$(MAKE) install $(EMULATED) PREFIX="$(CARGO_TARGET_DIR)/$(ARCH)" DESTDIR=
	@$(EMULATED) UNDER="qemu-$(ARCH) -L /usr/$(GNU)" c_tests/run "$(CARGO_TARGET_DIR)/$(ARCH)" $(or $(CHECKS),portable ops llama)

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
	sh cmake/install.sh "$(LIBRARY)" "$(BUILT)/$(ARCHIVE)" "$(TOOLS)"
	tar -czf "$(BUILT)/$(ARCHIVE).tar.gz" -C "$(BUILT)" $(ARCHIVE)
	@echo "Wrote $(BUILT)/$(ARCHIVE).tar.gz"

wheel:
	wheel/build "$(CARGO_TARGET_DIR)/wheel"

clean:
	$(CARGO) clean
