# The suites of `run` that take the library as a user's build would. Each builds and runs examples/demo.c.
# shellcheck shell=bash disable=SC2154

# runs_as shared|static PROGRAM: whether it is linked that way, and works.
runs_as() {
    local linkage=static
    [[ $(readelf -d "$2") == *"[libggml"* ]] && linkage=shared
    [ "$linkage" = "$1" ] && "$2"
}

# by_cmake shared|static CMAKE_ARGUMENT...
by_cmake() {
    rm -rf build && cmake -S "$root/c_tests/consumer" -B build "${@:2}" && cmake --build build && runs_as "$1" build/demo
}

# by_flags shared|static LINK_ARGUMENT...
by_flags() {
    "${cc[@]}" "$root/examples/demo.c" "${@:2}" -lm -o demo && LD_LIBRARY_PATH=$work/moved/lib runs_as "$1" ./demo
}

# by_pkg_config shared|static PKG_CONFIG_OPTION...
by_pkg_config() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$work/moved/lib/pkgconfig pkg-config --cflags --libs "${@:2}" ggml)
    [ "$1" = static ] && flags+=(-static)
    by_flags "$1" "${flags[@]}"
}

by_python() {
    "${PYTHON:-python3}" "$root/examples/numpy_ctypes.py" moved/lib/libggml.so > output && grep '^Caught: ggml_mul_mat' output
}

suite_packages() {
    cp -RP "$prefix" "$work/moved"
    local package=(-DTAKE_GGML_BY=find_package -DCMAKE_PREFIX_PATH="$work/moved")
    check "find_package" by_cmake shared "${package[@]}"
    check "find_package, static" by_cmake static "${package[@]}" -DGGML_STATIC=ON
    check "pkg-config" by_pkg_config shared
    check "pkg-config, static" by_pkg_config static --static
    check "cc -lggml" by_flags shared -Imoved/include -Lmoved/lib -lggml
    check "examples/numpy_ctypes.py" by_python
}

installs_a_package() {
    cmake --install build --prefix installed && by_cmake shared -DTAKE_GGML_BY=find_package -DCMAKE_PREFIX_PATH="$work/installed"
}

# For the commands that compile another copy of the source.
unoptimized() {
    CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_INCREMENTAL=0 "$@"
}

suite_subprojects() {
    # Sharing cargo's folder saves building the dependencies again.
    local target
    target=$(cd "$root" && realpath -m "${CARGO_TARGET_DIR:-target}")
    local options=(-DGGML_RS_CARGO_PROFILE="${PROFILE:-release}" -DGGML_NATIVE=OFF -DGGML_OPENMP=ON -DGGML_RS_TARGET_DIR="$target")
    local subdirectory=(-DTAKE_GGML_BY=add_subdirectory -DGGML_SOURCE="$root" "${options[@]}")
    check "add_subdirectory, static" by_cmake static "${subdirectory[@]}" -DBUILD_SHARED_LIBS=OFF
    check "add_subdirectory" by_cmake shared "${subdirectory[@]}"
    check "cmake --install" installs_a_package
    check "FetchContent of the last commit" unoptimized by_cmake shared -DTAKE_GGML_BY=FetchContent -DGGML_SOURCE="file://$root" \
        -DGGML_REVISION="$(git -C "$root" rev-parse HEAD)" "${options[@]}" -DGGML_RS_PROFILE=dev
}

from_the_archive() {
    local archive
    archive=$(make -C "$root" dist PROFILE="${PROFILE:-release}" | sed -n 's/^Wrote //p') && mkdir unpacked &&
        tar -xzf "$archive" -C unpacked --strip-components=1 &&
        by_cmake shared -DTAKE_GGML_BY=find_package -DCMAKE_PREFIX_PATH="$work/unpacked"
}

suite_archives() {
    check "make dist" from_the_archive
    check "cargo package" unoptimized "${CARGO:-cargo}" package --locked --allow-dirty --manifest-path "$root/Cargo.toml"
}
