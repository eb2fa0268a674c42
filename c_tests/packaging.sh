# The suites of `run` that take the library as a user's build would. Each builds and runs examples/demo.c.
# shellcheck shell=bash disable=SC2154

target=$(cd "$root" && realpath -m "${CARGO_TARGET_DIR:-target}")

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

# Musl's loader would run a filter's own functions. No musl is needed to see that: the library of glibc stands in for it.
has_no_filters_for_musl() {
    local target built
    target=$(uname -m)-unknown-linux-musl
    built=$work/musl-cargo/$target/release
    mkdir -p "$built" && cp "$prefix/lib/libggml.a" "$built" && cp "$prefix/lib/libggml-base.so.1" "$built/libggml.so" &&
        CARGO=true PROFILE=release GGML_RS_TARGET=$target sh "$root/cmake/install.sh" "$work/musl" "$work/musl-cargo" &&
        [[ $(readelf -d "$prefix/lib/libggml.so") == *FILTER* && $(readelf -d musl/lib/libggml.so) != *FILTER* ]] &&
        [[ $(readelf -d musl/lib/libggml.so) == *"NEEDED"*"[libggml-base.so.1]"* && $(nm -D musl/lib/libggml.so) != *ggml_* ]]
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
    check "a prefix for musl has no filters" has_no_filters_for_musl
}

# installs_a_package shared|static CMAKE_ARGUMENT...
installs_a_package() {
    cmake --install build --prefix "$1" && by_cmake "$@" -DTAKE_GGML_BY=find_package -DCMAKE_PREFIX_PATH="$work/$1"
}

# For the commands that compile another copy of the source.
unoptimized() {
    CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_INCREMENTAL=0 "$@"
}

objects_hold_the_code() {
    runs_as static build/from-objects
}

# The parent has added one function.
exports_the_same() {
    diff <({ nm -D --defined-only -j "$prefix/lib/libggml-base.so.1" && echo added_by_the_parent; } | sort) \
        <(nm -D --defined-only -j build/ggml/libggml-base.so.1 | sort)
}

# It follows a build with names of 128 bytes, and leaves that prefix in long/.
installs_long_names() {
    [ "$(build/names)" = 128 ] && [ "$(build/from-objects)" = 128 ] && cmake --install build --prefix long &&
        by_cmake shared -DTAKE_GGML_BY=find_package -DCMAKE_PREFIX_PATH="$work/long" && [ "$(build/names)" = 128 ]
}

# misses SYMBOL COMPILER_ARGUMENT...
misses() {
    [[ $("${cc[@]}" "$root/c_tests/consumer/names.c" "${@:2}" -lggml -lggml-base -o names 2>&1) == *"undefined reference to \`$1'"* ]]
}

other_names_do_not_link() {
    misses ggml_init -I"$prefix/include" -Llong/lib && misses ggml_init_max_name_128 -Ilong/include -L"$prefix/lib"
}

# refuses_plugin PREFIX_OF_THE_PROGRAM PREFIX_OF_THE_PLUGIN
refuses_plugin() {
    echo 'int main(void) { return ggml_backend_load("./plugin.so") != NULL; }' > load.c &&
        "${cc[@]}" -shared -fPIC -DNAME='"Other"' "$root/c_tests/plugin/plugin.c" -I"$2/include" -L"$2/lib" -lggml-base -o plugin.so &&
        "${cc[@]}" -include ggml-backend.h load.c -I"$1/include" -L"$1/lib" -Wl,-rpath,"$1/lib" -lggml -lggml-base -o load &&
        says 0 "*another GGML_MAX_NAME*" ./load
}

other_names_do_not_load() {
    refuses_plugin "$prefix" "$work/long" && refuses_plugin "$work/long" "$prefix"
}

suite_subprojects() {
    # The same build as make's shares its folder. Any other would overwrite the library there.
    local options=(-DGGML_RS_CARGO_PROFILE="${PROFILE:-release}" -DGGML_NATIVE=OFF -DGGML_OPENMP=ON -DGGML_RS_TARGET_DIR="$target/library"
        -DGGML_RS_ONNX=ON)
    local subdirectory=(-DTAKE_GGML_BY=add_subdirectory -DGGML_SOURCE="$root" "${options[@]}")
    check "add_subdirectory, static" by_cmake static "${subdirectory[@]}" -DBUILD_SHARED_LIBS=OFF
    check "cmake --install, static" installs_a_package static -DGGML_STATIC=ON
    check "add_subdirectory" by_cmake shared "${subdirectory[@]}" -DCMAKE_BUILD_TYPE=Debug
    check "the objects of ggml-base hold the code" objects_hold_the_code
    check "a subproject exports the same functions" exports_the_same
    check "cmake --install" installs_a_package shared
    check "GGML_MAX_NAME of the parent" unoptimized by_cmake shared "${subdirectory[@]}" -DNAME_BYTES=128 -DGGML_RS_CARGO_PROFILE=dev \
        -DGGML_RS_TARGET_DIR="$target/long-names"
    check "a package with long names" installs_long_names
    check "other lengths of a name do not link" other_names_do_not_link
    check "other lengths of a name do not load" other_names_do_not_load
    check "FetchContent of the last commit" unoptimized by_cmake shared -DTAKE_GGML_BY=FetchContent -DGGML_SOURCE="file://$root" \
        -DGGML_REVISION="$(git -C "$root" rev-parse HEAD)" "${options[@]}" -DGGML_RS_CARGO_PROFILE=dev -DGGML_RS_TARGET_DIR="$target" \
        -UGGML_RS_ONNX
}

emulated_demo() {
    cmake -S "$root/c_tests/consumer" -B build -DTAKE_GGML_BY=add_subdirectory -DGGML_SOURCE="$root" -DGGML_RS_CARGO_PROFILE=dev \
        -DGGML_RS_TARGET_DIR="$target/subproject" \
        -DGGML_RS_CARGO="$(command -v "${CARGO:-cargo}")" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc &&
        cmake --build build && qemu-aarch64 -L /usr/aarch64-linux-gnu build/demo
}

suite_cross() {
    check "a subproject for AArch64" unoptimized emulated_demo
}

from_the_archive() {
    local archive
    archive=$(make -C "$root" dist PROFILE="${PROFILE:-release}" | sed -n 's/^Wrote //p') && mkdir unpacked &&
        tar -xzf "$archive" -C unpacked --strip-components=1 &&
        by_cmake shared -DTAKE_GGML_BY=find_package -DCMAKE_PREFIX_PATH="$work/unpacked" && unpacked/bin/ggml-rs info
}

# by_cargo SOURCE_OF_THE_DEPENDENCY: a program on the safe API. Sharing cargo's folder saves building the dependencies.
by_cargo() {
    mkdir -p crate/src && cp "$root/Cargo.lock" crate &&
        printf '[package]\nname = "user"\nedition = "2024"\n[dependencies]\nggml-rs = { %s }\n' "${1/TARGET/$target}" > crate/Cargo.toml &&
        echo 'fn main() -> ggml::Result<()> { Ok(println!("{}", ggml::Tensor::arange(0..4)?.mean(0)?)) }' > crate/src/main.rs &&
        [ "$(unoptimized "${CARGO:-cargo}" run -q --manifest-path crate/Cargo.toml --target-dir "$target")" = "[1.5]" ]
}

installs_the_same_library() {
    make -C "$root" install PROFILE="${PROFILE:-release}" PREFIX="$work/again" && cmp {"$prefix",again}/lib/libggml-base.so.1
}

suite_archives() {
    check "make dist" from_the_archive
    check "cargo package" unoptimized "${CARGO:-cargo}" package --locked --allow-dirty --manifest-path "$root/Cargo.toml"
    check "a program on the packaged crate" by_cargo "path = 'TARGET/package/ggml-rs-$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")'"
    check "other builds leave make's library alone" installs_the_same_library
}

package_computes='import ggml_rs; assert (ggml_rs.tensor([1.0, 2.0]) @ [3, 4]).item() == 11'

# by_pip ENVIRONMENT PIP_ARGUMENT...
by_pip() {
    "${PYTHON:-python3}" -m venv "$1" && "$1/bin/pip" install -q "${@:2}" && [ "$("$1/bin/ggml-rs" info simd)" ] &&
        "$1/bin/python" -B -c "$package_computes"
}

# by_pip_from_source ENVIRONMENT PIP_ARGUMENT...: each copy of the source needs a build folder of its own.
by_pip_from_source() {
    PROFILE=dev GGML_RS_NATIVE=1 CARGO_PROFILE_TOOLS_OPT_LEVEL=0 CARGO_TARGET_DIR=$target/pip-$1 unoptimized by_pip "$@"
}

is_editable() {
    by_pip_from_source editable -e "$root" &&
        [ "$(editable/bin/python -B -c 'import ggml_rs; print(ggml_rs.__path__[0])')" = "$root/python/ggml_rs" ]
}

holds_the_code_once() {
    [ "$(find "$prefix" -type f -size +2M | wc -l)" = 1 ]
}

suite_wheels() {
    local wheel=("$prefix"/*manylinux_2_28*.whl) source=("$prefix"/*.tar.gz) prefix=$work/environment/libexec/ggml-rs
    check "pip install of the wheel" by_pip environment "${wheel[0]}"
    check "the wheel holds the code once" holds_the_code_once
    check "find_package on the wheel" by_cmake shared -DTAKE_GGML_BY=find_package -DCMAKE_PREFIX_PATH="$prefix"
    check "c_tests/exceptions.cpp on the wheel" linked "${cxx[@]}" "$root/c_tests/exceptions.cpp"
    check "c_tests/dlopen_names.c on the wheel" unlinked "$root/c_tests/dlopen_names.c" "$prefix/lib" ""
    check "pip install of the source package" by_pip_from_source from-sdist "${source[0]}"
    check "pip install of the last commit" by_pip_from_source from-git "git+file://$root"
    check "pip install -e" is_editable
    check "a program on the crate of the last commit" by_cargo "git = 'file://$root', rev = '$(git -C "$root" rev-parse HEAD)'"
}
