# docs/building.md describes the targets and the variables.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
override CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))
PYTHON ?= python3
NATIVE ?= 1
export CARGO CARGO_TARGET_DIR CC CXX NM PROFILE

RUST_TARGET := $(or $(GGML_RS_TARGET),$(shell rustc --print host-tuple))
RUST_ARCH := $(word 1,$(subst -, ,$(RUST_TARGET)))
BUILT := $(CARGO_TARGET_DIR)$(if $(GGML_RS_TARGET),/$(GGML_RS_TARGET))/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE := ggml-rs-$(VERSION)-$(RUST_ARCH)-$(word 3,$(subst -, ,$(RUST_TARGET)))

# Any build of the crate, even as a dependency, writes libggml.so, and cargo does not notice that another one has.
# So the library that is installed has a folder to itself.
install-in = sh cmake/install.sh "$1" "$(CARGO_TARGET_DIR)/library" "$(CARGO_TARGET_DIR)"
# A prefix inside the build folder.
STAGE := $(BUILT)/stage

# The library of the demo and of `make test` never leaves this machine, so it has only this processor's kernels.
ifeq ($(NATIVE),1)
LOCAL_STAGE := $(BUILT)/native-stage
INSTALL_LOCAL := GGML_RS_NATIVE=1 sh cmake/install.sh "$(LOCAL_STAGE)" "$(CARGO_TARGET_DIR)/native"
else
LOCAL_STAGE := $(STAGE)
INSTALL_LOCAL := sh cmake/install.sh "$(LOCAL_STAGE)" "$(CARGO_TARGET_DIR)/library"
endif

WHEELS ?= $(CARGO_TARGET_DIR)/wheel
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
WHEEL_TOOLS := $(CARGO_TARGET_DIR)/wheel/tools
BUILD_PACKAGE := "$(WHEEL_TOOLS)/$(BIN)/python" -m build --no-isolation

GGML_KIT ?= $(HOME)/.cache/ggml-kit
export GGML_KIT

.PHONY: all install demo test test-networks test-python test-models test-onnx test-packaging test-pip test-wheel test-aarch64 \
	test-qemu test-windows conformance installed bench llama-demo headers dist wheel-tools sdist wheel clean

all:
	$(call install-in,$(STAGE))

install:
	$(call install-in,$(DESTDIR)$(PREFIX))

demo:
	$(INSTALL_LOCAL)
	$(CC) -std=c11 -O2 examples/demo.c -I"$(LOCAL_STAGE)/include" -L"$(LOCAL_STAGE)/lib" -Wl,-rpath,"$(LOCAL_STAGE)/lib" \
		-lggml -lggml-cpu -lggml-base -lm -o "$(BUILT)/demo"
	@"$(BUILT)/demo"

# The Rust tests have a build of their own, with debug assertions and every SIMD level that can run here.
test:
	$(INSTALL_LOCAL) "$(CARGO_TARGET_DIR)"
	@c_tests/run "$(LOCAL_STAGE)" rust headers programs command

test-networks:
	GGML_RS_TEST_ROUNDS=$(or $(ROUNDS),30) $(CARGO) test --locked --lib cpu::networks::

# These three also need conformance/requirements.txt.
test-python: all
	GGML_RS_LIBRARY="$(STAGE)/lib/libggml-base.so.1" PYTHONPATH=python $(PYTHON) -m pytest -q -rfEs -p no:cacheprovider python/tests

# This one needs micromamba too, or a Python with PyTorch in TORCH_PYTHON, and `conformance/setup tools models whisper`.
test-models: all
	$(CARGO) build --locked --profile $(PROFILE) --manifest-path examples/minilm-rs/Cargo.toml --target-dir "$(CARGO_TARGET_DIR)/minilm-rs"
	$(PYTHON) conformance/faces.py "$(STAGE)" "$(CARGO_TARGET_DIR)/minilm-rs/$(notdir $(BUILT))" $(CHECKS)

# Also needs micromamba, or a Python with PyTorch in TORCH_PYTHON.
test-onnx: all
	GGML_RS_LIBRARY="$(STAGE)/lib/libggml-base.so.1" PYTHONPATH=python $(PYTHON) conformance/onnx_models.py $(if $(TIME),--time) $(CHECKS)

# Also needs CMake, pkg-config, git, and Python with NumPy.
test-packaging: all
	@PROFILE=$(PROFILE) c_tests/run "$(STAGE)" packages subprojects archives

# Builds the library again, unoptimized, for each way in which pip can install it from source.
test-wheel: wheel sdist
	@c_tests/run "$(WHEELS)" wheels

# The one test that needs nothing of Linux. PACKAGE is what pip installs: this checkout, or a wheel.
PACKAGE ?= .
test-pip:
	$(PYTHON) -m venv --clear "$(CARGO_TARGET_DIR)/pip"
	"$(CARGO_TARGET_DIR)/pip/$(BIN)/python" -m pip install -q "$(wildcard $(PACKAGE))[test]"
	"$(CARGO_TARGET_DIR)/pip/$(BIN)/python" -B -m pytest -c wheel/pytest.ini --rootdir . python/tests

# Also needs Rust's aarch64-unknown-linux-gnu target, aarch64-linux-gnu-gcc and qemu-aarch64.
TESTS ?= simd:: dtype:: kernel::
test-aarch64:
	CC_aarch64_unknown_linux_gnu=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
		$(CARGO) test --locked --lib --target aarch64-unknown-linux-gnu -- $(TESTS)
	@c_tests/run . cross

# Also needs Rust's x86_64-pc-windows-gnu target, MinGW-w64, Wine and micromamba.
MINGW := GGML_RS_TARGET=x86_64-pc-windows-gnu CC=x86_64-w64-mingw32-gcc CXX=x86_64-w64-mingw32-g++ NM=x86_64-w64-mingw32-nm
test-windows:
	$(MAKE) install $(MINGW) PREFIX="$(CARGO_TARGET_DIR)/windows" DESTDIR=
	$(MAKE) wheel $(MINGW) WHEELS="$(CARGO_TARGET_DIR)/windows-wheel"
	@$(MINGW) c_tests/windows/with-wine "$(CARGO_TARGET_DIR)/wine" c_tests/run "$(CARGO_TARGET_DIR)/windows" \
		$(or $(CHECKS),portable windows python llama guest)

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
	GGML_RS_WRITE_HEADERS=1 $(CARGO) test -p ggml-rs-source-tests headers::
	$(PYTHON) python/generate.py

dist:
	rm -rf "$(BUILT)/$(ARCHIVE)"
	$(call install-in,$(BUILT)/$(ARCHIVE))
	tar -czf "$(BUILT)/$(ARCHIVE).tar.gz" -C "$(BUILT)" $(ARCHIVE)
	@echo "Wrote $(BUILT)/$(ARCHIVE).tar.gz"

wheel-tools:
	test -d "$(WHEEL_TOOLS)" || $(PYTHON) -m venv "$(WHEEL_TOOLS)"
	"$(WHEEL_TOOLS)/$(BIN)/python" -m pip install -q -r wheel/requirements.txt

sdist: wheel-tools
	rm -f "$(WHEELS)"/*.tar.gz
	$(BUILD_PACKAGE) --sdist --outdir "$(WHEELS)"

ifeq ($(findstring linux-gnu,$(RUST_TARGET)),)
wheel: wheel-tools
	rm -f "$(WHEELS)"/*.whl
	$(BUILD_PACKAGE) --wheel --outdir "$(WHEELS)"
else
# Zig links for an old glibc, and auditwheel checks and tags the result. Zig is given GCC's unwinder, since the exceptions
# of a C++ client could not pass through its own. auditwheel takes no tag of another processor, but finds the one that fits.
wheel: wheel-tools
	rm -f "$(WHEELS)"/*.whl "$(WHEELS)"/untagged/*.whl
	PATH="$(WHEEL_TOOLS)/bin:$$PATH" CARGO=cargo-zigbuild CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)/wheel/cargo" \
		GGML_RS_TARGET=$(RUST_TARGET).2.28 GGML_RS_RUSTC_ARGS="-Clink-arg=$$($(CC) -print-file-name=libgcc_s.so.1)" \
		$(BUILD_PACKAGE) --wheel --outdir "$(WHEELS)/untagged"
	PATH="$(WHEEL_TOOLS)/bin:$$PATH" auditwheel repair --only-plat --wheel-dir "$(WHEELS)" "$(WHEELS)"/untagged/*.whl \
		--plat $(if $(filter $(RUST_ARCH),$(shell uname -m)),manylinux_2_28_$(RUST_ARCH),auto)
endif

clean:
	$(CARGO) clean
