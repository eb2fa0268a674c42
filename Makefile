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

.PHONY: all library install demo test test-packaging headers dist clean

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

headers:
	GGML_RS_WRITE_HEADERS=1 $(CARGO) test --test it headers::

dist: library
	rm -rf "$(BUILT)/$(ARCHIVE)"
	sh cmake/install.sh "$(BUILT)" "$(BUILT)/$(ARCHIVE)"
	tar -czf "$(BUILT)/$(ARCHIVE).tar.gz" -C "$(BUILT)" $(ARCHIVE)
	@echo "Wrote $(BUILT)/$(ARCHIVE).tar.gz"

clean:
	$(CARGO) clean
