#!/bin/sh
# install.sh BUILT PREFIX [TOOLS]: lays out the libraries that cargo left in BUILT as a ggml prefix, which can be moved.
# TOOLS is where it left the command and the guest backend.
# Files that are already current are left alone, so that nothing which depends on them is rebuilt.
set -eu
built=$1 prefix=$2 tools=${3:-}
source=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$source/Cargo.toml")
[ -f "$built/libggml.so" ] || { echo "install.sh: $built has no libggml.so; only ELF systems are supported" >&2; exit 1; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
lib=$prefix/lib
mkdir -p "$prefix/include/ggml-internal" "$lib/cmake/ggml" "$lib/pkgconfig" "$prefix/share/doc/ggml-rs"

# A build with another GGML_MAX_NAME says so in the name of `ggml_init`, and its libraries in their version.
${NM:-nm} -D --defined-only "$built/libggml.so" > "$work/symbols"
max_name=$(sed -n 's/.* ggml_init_max_name_//p' "$work/symbols")
so_version=1${max_name:+-name$max_name}
base=libggml-base.so.$so_version

# All code and state are in libggml-base. The other two names are ELF filters: the linker sees a function for each name
# on standard input, and the loader takes it from libggml-base instead. Only glibc is known to honour filters, so
# elsewhere they are empty libraries that depend on libggml-base.
make_filter() {
    filter=-Wl,-F,$base
    sed 's/.*/void &(void) { __builtin_trap(); }/' > "$work/names.c"
    getconf GNU_LIBC_VERSION > /dev/null 2>&1 || { filter= && : > "$work/names.c"; }
    # shellcheck disable=SC2016,SC2086
    ${CC:-cc} -shared -fPIC -nostdlib "$work/names.c" -o "$work/$1" -Wl,-soname,"$1" $filter \
        -Wl,--no-as-needed "$lib/$base" -Wl,-rpath,'$ORIGIN'
    install -C -m 755 "$work/$1" "$lib/$1"
}

install -C -m 755 "$built/libggml.so" "$lib/$base"
awk '$2 == "T" { print $3 }' "$work/symbols" > "$work/exports"
sed -n '/^ *\/\//d; s/.*\(ggml_[a-z0-9_]*\)(.*/\1/p' "$source/include/ggml-cpu.h" > "$work/cpu"
make_filter "libggml.so.$so_version" < "$work/exports"
grep -Fxf "$work/cpu" "$work/exports" | make_filter "libggml-cpu.so.$so_version"

# The static library is whole too. Two empty archives let upstream's link line work.
install -C -m 644 "$built/libggml.a" "$lib/libggml.a"
printf '!<arch>\n' | tee "$work/libggml-base.a" > "$work/libggml-cpu.a"
install -C -m 644 "$work/libggml-base.a" "$work/libggml-cpu.a" "$lib"

for name in libggml libggml-base libggml-cpu; do
    [ "$(readlink "$lib/$name.so")" = "$name.so.$so_version" ] || ln -sf "$name.so.$so_version" "$lib/$name.so"
done

for file in ggml-config.cmake ggml-config-version.cmake ggml.pc; do
    sed "s/@VERSION@/$version/; s/@SO_VERSION@/$so_version/" "$source/cmake/$file.in" > "$work/$file"
done
install -C -m 644 "$work"/*.cmake "$lib/cmake/ggml"
install -C -m 644 "$work/ggml.pc" "$lib/pkgconfig"
cp "$source"/include/*.h "$work" && rm "$work/ggml.h"
sed "s/^#define GGML_MAX_NAME 64$/#define GGML_MAX_NAME ${max_name:-64}/" "$source/include/ggml.h" > "$work/ggml.h"
install -C -m 644 "$work"/*.h "$prefix/include"
# Apart from the others, where they cannot hide the ones of a plugin that is built from upstream's source.
install -C -m 644 "$source"/src/*.h "$prefix/include/ggml-internal"
install -C -m 644 "$source/LICENSE" "$source/NOTICE" "$prefix/share/doc/ggml-rs"

# The programs that the command serves have the usual names.
if [ "$tools" ] && [ ! "$max_name" ]; then
    mkdir -p "$prefix/bin" "$lib/ggml-rs"
    install -C -m 755 "$tools/ggml-rs" "$prefix/bin"
    install -C -m 755 "$tools/libggml_guest.so" "$lib/ggml-rs/libggml-cpu-rs.so"
fi
