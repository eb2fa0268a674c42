#!/bin/sh
# as-object.sh LIB LD NM OBJCOPY COMPILER_COMMAND...: CMake compiles the sources of ggml-base through this. The object of
# the empty ggml-base.c gains the static library in the folder LIB. A source that a parent has added is only compiled.
set -eu
lib=$1 ld=$2 nm=$3 objcopy=$4
shift 4
"$@"
while [ $# -gt 0 ] && [ "$1" != -o ]; do shift; done
case ${2:-} in */ggml-base.c.o) object=$2 ;; *) exit 0 ;; esac

# It offers the functions that the shared library exports, and keeps Rust's own symbols to itself.
"$nm" -D --defined-only "$lib/libggml-base.so" | awk '{ print $3 }' > "$object.exports"
sed 's/^/-u /' "$object.exports" > "$object.wanted"
"$ld" -r "@$object.wanted" "$lib/libggml.a" -o "$object"
# The linker merges that one symbol with other Rust code's. The standard library's bitcode is not valid once it is joined.
"$objcopy" --keep-global-symbols="$object.exports" -G DW.ref.rust_eh_personality -R .llvmbc -R .llvmcmd "$object"
