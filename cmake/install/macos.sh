# The part of install.sh for macOS.
# shellcheck shell=sh disable=SC2034,SC2154

exports() {
    ${NM:-nm} -g "$built/libggml.dylib" | awk '$2 == "T" { print substr($3, 2) }'
}

# All code and state are in libggml-base. The other two libraries are empty, and export it as if it were theirs.
install_libraries() {
    loaded=lib/libNAME.$so_version.dylib soname=@rpath/libNAME.$so_version.dylib system_libraries=-liconv
    linked=$loaded base=$lib/libggml-base.$so_version.dylib
    install -C -m 755 "$built/libggml.dylib" "$base"
    case $target in
        aarch64-*) arch=arm64 ;;
        *) arch=x86_64 ;;
    esac
    for name in "libggml.$so_version.dylib" "libggml-cpu.$so_version.dylib"; do
        ${CC:-cc} -arch $arch -mmacosx-version-min="${MACOSX_DEPLOYMENT_TARGET:-11.0}" -dynamiclib -x c /dev/null \
            -install_name "@rpath/$name" -compatibility_version 1.0.0 -current_version "$version" \
            -Wl,-rpath,@loader_path -Wl,-reexport_library,"$base" -o "$work/$name"
        install -C -m 755 "$work/$name" "$lib/$name"
    done
    for name in libggml libggml-base libggml-cpu; do
        [ "$(readlink "$lib/$name.dylib")" = "$name.$so_version.dylib" ] || ln -sf "$name.$so_version.dylib" "$lib/$name.dylib"
    done
}
