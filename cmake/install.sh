#!/bin/sh
# install.sh PREFIX LIBRARY_FOLDER [TOOLS_FOLDER]: builds ggml-rs and lays it out as a ggml prefix, which can be moved.
# Make, CMake and the wheel all get their files from here. Cargo builds the library in the first folder, and the command
# and the guest backend in the second, if there is one; both paths are absolute. The variables of docs/building.md come
# from the environment.
# Files that are already current are left alone, so that nothing which depends on them is rebuilt.
set -eu
prefix=$1 library_folder=$2 tools_folder=${3:-}
source=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$source/Cargo.toml")

# shellcheck source=cmake/install/cargo.sh
. "$source/cmake/install/cargo.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
lib=$prefix/lib
mkdir -p "$prefix/include/ggml-internal" "$lib/cmake/ggml" "$lib/pkgconfig" "$prefix/share/doc/ggml-rs"

# Each format's script defines `exports`, which lists the library's functions, `install_libraries`, and `install_tools` if
# it has any. It also sets what the packages say, with NAME for ggml, ggml-base or ggml-cpu: the file that is `loaded` when a
# program runs, the one that is `linked` when it is built, their `soname`, and the `system_libraries` of the static library.
case $target in
    *-windows-*) format=windows ;;
    *-apple-*) format=macos ;;
    *) format=elf ;;
esac
# shellcheck source=cmake/install/elf.sh
. "$source/cmake/install/$format.sh"

# A build with another GGML_MAX_NAME says so in the name of `ggml_init`, and its libraries in their version.
exports > "$work/exports"
[ -s "$work/exports" ] || { echo "install.sh: ${NM:-nm} finds no functions in $built; set NM to the target's" >&2 && exit 1; }
max_name=$(sed -n 's/^ggml_init_max_name_//p' "$work/exports")
so_version=1${max_name:+-name$max_name}
sed -n '/^ *\/\//d; s/.*\(ggml_[a-z0-9_]*\)(.*/\1/p' "$source/include/ggml-cpu.h" | grep -Fxf - "$work/exports" > "$work/cpu"
install_libraries

# The static library is whole too. Two empty archives let upstream's link line work.
install -C -m 644 "$built/libggml.a" "$lib/libggml.a"
printf '!<arch>\n' | tee "$work/libggml-base.a" > "$work/libggml-cpu.a"
install -C -m 644 "$work/libggml-base.a" "$work/libggml-cpu.a" "$lib"

for file in ggml-config.cmake ggml-config-version.cmake ggml.pc; do
    sed "s|@VERSION@|$version|; s|@LOADED@|$loaded|; s|@LINKED@|$linked|; s|@SONAME@|$soname|; s|@SYSTEM_LIBRARIES@|$system_libraries|" \
        "$source/cmake/$file.in" > "$work/$file"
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
    install_tools
fi
