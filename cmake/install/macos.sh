# The part of install.sh for macOS. It uses the linker that comes with Rust, which also serves a cross-compilation.
# shellcheck shell=sh disable=SC2034,SC2154

exports() {
    ${NM:-nm} -g "$built/libggml.dylib" | awk '$2 == "T" { print substr($3, 2) }'
}

# All code and state are in libggml-base. The other two libraries are empty, and export it as if it were theirs.
install_libraries() {
    loaded=lib/libNAME.$so_version.dylib soname=@rpath/libNAME.$so_version.dylib system_libraries=-liconv
    linked=$loaded base=$lib/libggml-base.$so_version.dylib
    install -C -m 755 "$built/libggml.dylib" "$base"
    # The fifth byte of a Mach-O file names its processor.
    if [ "$(od -An -tu1 -j4 -N1 "$base")" -eq 12 ]; then arch=arm64; else arch=x86_64; fi
    for name in "libggml.$so_version.dylib" "libggml-cpu.$so_version.dylib"; do
        "$("${RUSTC:-rustc}" --print target-libdir)/../bin/rust-lld" -flavor darwin -dylib -arch $arch -platform_version macos 11.0 11.0 \
            -install_name "@rpath/$name" -rpath @loader_path -compatibility_version 1.0.0 -current_version "$version" \
            -reexport_library "$base" -o "$work/$name"
        install -C -m 755 "$work/$name" "$lib/$name"
    done
    for name in libggml libggml-base libggml-cpu; do
        [ "$(readlink "$lib/$name.dylib")" = "$name.$so_version.dylib" ] || ln -sf "$name.$so_version.dylib" "$lib/$name.dylib"
    done
}

# There are none for macOS.
install_tools() {
    :
}
