# The part of install.sh for Linux and other ELF systems.
# shellcheck shell=sh disable=SC2034,SC2154

exports() {
    ${NM:-nm} -D --defined-only "$built/libggml.so" | awk '$2 == "T" { print $3 }'
}

# All code and state are in libggml-base. The other two names are ELF filters: the linker sees a function for each name
# on standard input, and the loader takes it from libggml-base instead. Only glibc is known to honour filters, so
# elsewhere they are empty libraries that depend on libggml-base.
make_filter() {
    filter=-Wl,-F,$base
    sed 's/.*/void &(void) { __builtin_trap(); }/' > "$work/names.c"
    case $target in
        *-linux-gnu*) ;;
        *) filter= && : > "$work/names.c" ;;
    esac
    # shellcheck disable=SC2016,SC2086
    ${CC:-cc} -shared -fPIC -nostdlib "$work/names.c" -o "$work/$1" -Wl,-soname,"$1" $filter \
        -Wl,--no-as-needed "$lib/$base" -Wl,-rpath,'$ORIGIN'
    install -C -m 755 "$work/$1" "$lib/$1"
}

install_libraries() {
    soname=libNAME.so.$so_version system_libraries="-pthread -ldl -lm"
    loaded=lib/$soname linked=lib/$soname base=libggml-base.so.$so_version
    install -C -m 755 "$built/libggml.so" "$lib/$base"
    make_filter "libggml.so.$so_version" < "$work/exports"
    make_filter "libggml-cpu.so.$so_version" < "$work/cpu"
    for name in libggml libggml-base libggml-cpu; do
        [ "$(readlink "$lib/$name.so")" = "$name.so.$so_version" ] || ln -sf "$name.so.$so_version" "$lib/$name.so"
    done
}

install_tools() {
    mkdir -p "$prefix/bin" "$lib/ggml-rs"
    install -C -m 755 "$tools/ggml-rs" "$prefix/bin"
    install -C -m 755 "$tools/libggml_guest.so" "$lib/ggml-rs/libggml-cpu-rs.so"
}
