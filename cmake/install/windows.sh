# The part of install.sh for Windows. It uses the linker that comes with Rust, whose import libraries suit MSVC and MinGW.
# shellcheck shell=sh disable=SC2034,SC2154

exports() {
    ${NM:-nm} "$built/libggml.dll.a" | tr -d '\r' | awk '$2 == "T" && $3 !~ /^[.]/ { print $3 }'
}

# It runs in the scratch folder, since on Windows it could not read a POSIX path inside an option.
lld_link() {
    lld=$("${RUSTC:-rustc}" --print target-libdir)/../bin/rust-lld
    (cd "$work" && "$lld" -flavor link "$@" -machine:x64)
}

# import_library NAME: tells a linker that the functions on standard input are in NAME.dll.
import_library() {
    { echo "LIBRARY $1.dll" && echo EXPORTS && cat; } > "$work/$1.def"
    lld_link -def:"$1.def" -out:"$1.lib"
    install -C -m 644 "$work/$1.lib" "$lib/$1.lib"
    install -C -m 644 "$work/$1.lib" "$lib/lib$1.dll.a"
}

# forwarder NAME: a DLL without code, whose functions the loader takes from ggml-base.dll. It also imports one of them, so
# that the two are loaded together, from the same folder.
forwarder() {
    { echo EXPORTS && sed 's/.*/& = ggml-base.&/' "$work/exports"; } > "$work/forwards.def"
    lld_link -dll -noentry -Brepro -def:forwards.def -out:"$1.dll" -implib:unused.lib -include:__imp_ggml_version ggml-base.lib
    install -C -m 755 "$work/$1.dll" "$prefix/bin"
}

# A program records the DLL of each function. It is the one that upstream has it in, so the program runs on either.
install_libraries() {
    loaded=bin/NAME.dll linked=lib/NAME.lib soname='' system_libraries="-lntdll -luserenv -lws2_32 -ldbghelp"
    mkdir -p "$prefix/bin"
    install -C -m 755 "$built/ggml.dll" "$prefix/bin/ggml-base.dll"
    sed -n 's/.* fn \(ggml_[a-z_]*\)(.*/\1/p' "$source/src/capi/backend/registry.rs" > "$work/registry"
    import_library ggml < "$work/registry"
    import_library ggml-cpu < "$work/cpu"
    grep -Fxv -f "$work/registry" -f "$work/cpu" "$work/exports" | import_library ggml-base
    forwarder ggml
    forwarder ggml-cpu
}

# The command, and the two files that it copies to make a program's own ggml use us.
install_tools() {
    mkdir -p "$lib/ggml-rs"
    install -C -m 755 "$tools/ggml-rs.exe" "$prefix/bin"
    install -C -m 755 "$tools/ggml_guest.dll" "$lib/ggml-rs/ggml-cpu-rs.dll"
    install -C -m 755 "$built/ggml.dll" "$lib/ggml-rs/ggml-rs.dll"
}
