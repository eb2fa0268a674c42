# The part of install.sh that runs cargo. It sets Rust's name of the `target`, the folder in which the library was `built`,
# and the one with the `tools`, which is empty if there are none.
# shellcheck shell=sh disable=SC2034,SC2154

# It is empty for this machine. For cargo-zigbuild it may end in a version of glibc.
cross=${GGML_RS_TARGET:-}
target=${cross%%.*}
[ "$target" ] || target=$("${RUSTC:-rustc}" --print host-tuple)
case $cross/$target in
    # Rust's own default on Windows is MSVC.
    /*-windows-msvc) cross=x86_64-pc-windows-gnu target=x86_64-pc-windows-gnu ;;
esac

# Cargo would compile everything again if make and CMake named the same compiler in two ways.
compiler=${CC:-cc}
if found=$(command -v "$compiler"); then
    export CC="$found"
fi
# When cross-compiling, a CC that was given is the target's, and links too, unless cargo-zigbuild brings its own.
if [ "$cross" = "$target" ] && [ "$compiler" != cc ]; then
    linker=CARGO_TARGET_$(echo "$target" | tr a-z- A-Z_)_LINKER
    export HOST_CC="${HOST_CC:-cc}" "$linker=$(printenv "$linker" || echo "$CC")"
fi

# cargo_in FOLDER SUBCOMMAND ARGUMENT...
cargo_in() (
    folder=$1 subcommand=$2
    shift 2
    cd "$source" || exit
    # CMake gives a path, which may hold spaces. Make may give words, such as "cargo +nightly".
    [ ! -f "${CARGO:-}" ] || IFS=
    ${CARGO:-cargo} "$subcommand" --locked ${cross:+"--target=$cross"} --target-dir "$folder" "$@"
)

# CMake always says which, so the default is that of make and the wheel.
features=onnx
[ "${GGML_RS_ONNX:-1}" != 0 ] || features=

# One compilation gives both libraries. Cargo.toml leaves the static one out, so that plain builds do not pay for it.
profile=${PROFILE:-release}
# shellcheck disable=SC2086
cargo_in "$library_folder" rustc --lib --profile "$profile" ${features:+"--features=$features"} \
    --crate-type cdylib,staticlib -- ${GGML_RS_RUSTC_ARGS:-}
[ "$profile" != dev ] || profile=debug
built=$library_folder${cross:+/$target}/$profile

tools=
[ ! "$tools_folder" ] || case $target in
    x86_64-*-linux-gnu | aarch64-*-linux-gnu | x86_64-*-linux-musl | aarch64-*-linux-musl | *-windows-*)
        cargo_in "$tools_folder" build --profile tools -p ggml-rs-cli -p ggml-rs-guest
        tools=$tools_folder${cross:+/$target}/tools
        ;;
esac
