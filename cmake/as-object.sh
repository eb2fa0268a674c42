#!/bin/sh
# as-object.sh LIB LD NM OBJCOPY COMPILER_COMMAND...: CMake compiles the sources of ggml-base through this. The object of
# the empty ggml-base.c gains the static library in the folder LIB. A source that a parent has added is only compiled.
set -eu
lib=$1 ld=$2 nm=$3 objcopy=$4
shift 4
"$@"
while [ $# -gt 0 ] && [ "$1" != -o ]; do shift; done
case ${2:-} in */ggml-base.c.o) object=$2 ;; *) exit 0 ;; esac

"$nm" -D --defined-only "$lib/libggml-base.so" | awk '{ print "-u", $3 }' > "$object.exports"
"$ld" -r "@$object.exports" "$lib/libggml.a" -o "$object"
# Rust's standard library carries bitcode, which is no longer valid once it is joined.
"$objcopy" -R .llvmbc -R .llvmcmd "$object"
