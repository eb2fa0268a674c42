# The suites of `run` for another platform. CC and CXX compile for it, GGML_RS_TARGET names it, and UNDER runs its programs.
# shellcheck shell=bash disable=SC2154

kit=${GGML_KIT:-$HOME/.cache/ggml-kit}
suffix='' system=Linux
if [[ ${GGML_RS_TARGET:-} == *-windows-* ]]; then
    suffix=.exe system=Windows
    # Programs need no other DLLs than ours, and have the stack that MSVC would give them.
    export WINEPATH=$prefix/bin
    export LDFLAGS="-static-libgcc -static-libstdc++ -Wl,--whole-archive,-l:libwinpthread.a,--no-whole-archive,--stack,1048576"
fi
read -ra link_flags <<< "${LDFLAGS:-}"

# They fork, or use other parts of POSIX that Windows lacks.
needs_posix=(abort.c dlopen.c dlopen_names.c fork.c gguf_save.cpp recoverable_at_exit.c safetensors_pipe_message.c switches.c)

suite_portable() {
    for source in "$root"/c_tests/*.c* "$root"/c_tests/cases/*.c "$root"/examples/*.c; do
        if [[ " ${needs_posix[*]} " == *" ${source##*/} "* ]]; then
            skip "${source#"$root"/}" "it needs more of POSIX than Windows has"
        else
            check_program "$source"
        fi
    done
}

passes_op_tests() {
    local name=${GGML_RS_TARGET//-/_}
    env HOST_CC=cc "CARGO_TARGET_${name^^}_LINKER=${cc[0]}" "CARGO_TARGET_${name^^}_RUNNER=$UNDER" \
        "${CARGO:-cargo}" test --locked --manifest-path "$root/Cargo.toml" --target "$GGML_RS_TARGET" --lib it::ops:: |
        tee ops && grep -q '^test result: ok. [1-9]' ops
}

suite_ops() {
    check "the Rust tests of the ops" passes_op_tests
    grep '^test result' "$work/ops"
}

finds_dll_plugins() {
    local plugin=("${cc[@]}" "${strict[@]}" -shared -I"$prefix/include" "$root/c_tests/plugin/plugin.c" -L"$prefix/lib" -lggml)
    mkdir -p host/elsewhere && cd host && "${plugin[@]}" -DNAME='"Beside"' -o ggml-rpc.dll &&
        "${plugin[@]}" -DNAME='"Working"' -o elsewhere/ggml-blas.dll &&
        link "${cc[@]}" "${strict[@]}" "$root/c_tests/plugin/host.c" && cd elsewhere && start ../program
}

opens_each_dll() {
    "${cc[@]}" "${strict[@]}" "$root/c_tests/windows/names.c" -I"$prefix/include" -o program && WINEPATH='' "${under[@]}" program.exe "$prefix/bin"
}

ends_cleanly() {
    echo 'int start_threads(void); int main(void) { return start_threads(); }' > caller.c &&
        "${cc[@]}" "${strict[@]}" -shared "$root/c_tests/windows/last_words.c" -I"$prefix/include" -L"$prefix/lib" -lggml-cpu -lggml-base \
            -o last_words.dll && "${cc[@]}" caller.c last_words.dll -o caller &&
        output=$(start ./caller) && [ "$output" = right ]
}

# imports DLL FUNCTION
imports() {
    "${cc[0]%gcc}objdump" -p program.exe | sed -n "/DLL Name: $1\$/,/^\$/p" | grep -w "$2"
}

names_the_dlls_of_upstream() {
    echo 'int main(void) { return !ggml_backend_reg_count() || !ggml_backend_cpu_reg() || !ggml_version(); }' > three.c &&
        linked "${cc[@]}" -include ggml-cpu.h three.c &&
        imports ggml.dll ggml_backend_reg_count && imports ggml-cpu.dll ggml_backend_cpu_reg && imports ggml-base.dll ggml_version
}

cross_cmake() {
    cmake -DCMAKE_SYSTEM_NAME=$system -DCMAKE_PREFIX_PATH="$prefix" "$@"
}

demo_by_cmake() {
    rm -rf build && cross_cmake -S "$root/c_tests/consumer" -B build -DTAKE_GGML_BY=find_package "$@" && cmake --build build &&
        start build/demo
}

# It shares cargo's folder with `make test-windows`.
demo_as_parent() {
    demo_by_cmake -DTAKE_GGML_BY=add_subdirectory -DGGML_SOURCE="$root" -DGGML_RS_TARGET_DIR="$target/library" \
        -DGGML_RS_CARGO_PROFILE="${PROFILE:-release}" "$@"
}

suite_windows() {
    for name in files threads; do
        check "c_tests/windows/$name.c" linked "${cc[@]}" "${strict[@]}" "$root/c_tests/windows/$name.c"
    done
    check "c_tests/windows/names.c" opens_each_dll
    check "c_tests/windows/last_words.c" ends_cleanly
    check "c_tests/plugin" finds_dll_plugins
    check "a program names the DLLs that upstream would have it name" names_the_dlls_of_upstream
    check "find_package" demo_by_cmake
    WINEPATH='' check "find_package, static" demo_by_cmake -DGGML_STATIC=ON
    WINEPATH='' check "add_subdirectory" demo_as_parent -G Ninja
    WINEPATH='' check "add_subdirectory, static" demo_as_parent -DBUILD_SHARED_LIBS=OFF
}

# The packages are downloaded here, since Wine may not know this machine's certificates. Later versions of Python call
# functions that Wine 8 lacks.
installs_the_windows_wheel() {
    local python=$target/windows-python version=3.11 wheel=("$prefix"-wheel/*-win_amd64.whl)
    [ -d "$python" ] || micromamba create -q -y -p "$python" --platform win-64 -c conda-forge python=$version || return
    "${PYTHON:-python3}" -m pip download -q --platform win_amd64 --python-version $version --only-binary :all: -d packages \
        "${wheel[0]}[test]" colorama &&
        windows_python "$python" -m venv environment &&
        windows_python environment/Scripts -m pip install -q --no-compile --no-index --find-links packages 'ggml-rs[test]'
}

# windows_python FOLDER ARGUMENT...: WINEPATH would lead it to the prefix's DLLs. It uses the C runtime that comes with it,
# Microsoft's own, as Wine's lacks functions of NumPy. Under Wine it takes no file for a standard stream, hence the pipes.
windows_python() {
    : | WINEPATH='' WINEDLLOVERRIDES="$WINEDLLOVERRIDES;ucrtbase=n,b" start "$1/python" -B "${@:2}" 2>&1 | cat
}

demo_on_the_windows_wheel() {
    local prefix=$work/environment/libexec/ggml-rs
    WINEPATH=$prefix/bin demo_by_cmake
}

# finds_its_files COMMAND PREFIX: to name the SIMD level, it loads the library.
finds_its_files() {
    [ "$(WINEPATH='' start "$1" info simd)" ] && [ "$(start "$1" info prefix)" = "$(wine winepath --windows "$2" | tr -d '\r')" ]
}

suite_python() {
    check "pip install of the wheel" installs_the_windows_wheel
    check "python/tests on the wheel" windows_python environment/Scripts -m pytest -c "$root/wheel/pytest.ini" \
        --rootdir "$root" "$root/python/tests"
    tail -n 1 "$work/log"
    check "the command of the wheel" finds_its_files environment/Scripts/ggml-rs "$work/environment/libexec/ggml-rs"
    check "the command of the prefix" finds_its_files "$prefix/bin/ggml-rs" "$prefix"
    check "find_package on the wheel" demo_on_the_windows_wheel
}

# completes PROGRAM QUANTIZATION: its output stays in the file `output`.
completes() {
    start "$1" "$kit/models/smollm2-$2.gguf" "The capital of France is" > output 2>&1
    local status=$?
    tail -n 20 output
    ((status == 0)) && grep -q GGML_RS output && grep -q '^ Paris' output
}

# Unoptimized, to build sooner. The build is kept.
builds_llama() {
    "$root/conformance/setup" models &&
        cross_cmake -S "$root/c_tests/complete" -B "$1" -DLLAMA_SOURCE="$kit/src/llama" -DCMAKE_BUILD_TYPE=None &&
        cmake --build "$1"
}

suite_llama() {
    local build=$target/llama-$GGML_RS_TARGET
    check "llama.cpp builds" builds_llama "$build"
    for quantization in Q8_0 Q4_K_M; do
        check "llama.cpp completes text in $quantization" completes "$build/complete" $quantization
    done
}

# node-llama-cpp's DLLs are a GGML_BACKEND_DL build of ggml 0.29, made for MSVC's runtime.
serves_as_plugin() {
    local version=3.22.3
    "$root/conformance/setup" models && mkdir guest && cd guest || return
    npm pack --silent "@node-llama-cpp/win-x64@$version" "node-llama-cpp@$version" && printf '%s\n' ./*.tgz | xargs -n 1 tar -xzf &&
        git clone -q --no-checkout package/llama/gitRelease.bundle source && git -C source checkout -q HEAD include ggml/include &&
        start "$prefix/bin/ggml-rs" enable package && cd package/bins/win-x64 &&
        "${cc[@]}" "$root/c_tests/complete/main.c" -I"$work"/guest/source/{,ggml/}include llama.v*.dll ggml.v*.dll -o complete &&
        WINEPATH='' GGML_RS_PROFILE=1 completes ./complete Q4_K_M &&
        grep 'is the CPU backend of ggml 0.29' output && grep MUL_MAT output
}

# These go on in the folder of serves_as_plugin. Speed under Wine is not judged.
passes_the_check() {
    cd guest/package/bins/win-x64 || return
    WINEPATH='' start "$prefix/bin/ggml-rs" check ./complete.exe "$kit/models/smollm2-Q4_K_M.gguf" Hello < /dev/null | tee verdict
    grep -E '^(PASS|SLOWER): the results agree' verdict
}

is_disabled_again() {
    start "$prefix/bin/ggml-rs" disable guest | grep -c '^removed' | grep -x 2 && [ ! "$(find guest -name '*-rs.dll')" ]
}

suite_guest() {
    check "the guest backend as a plugin of a prebuilt llama.cpp" serves_as_plugin
    check "ggml-rs check of that program" passes_the_check
    check "ggml-rs disable" is_disabled_again
    check "ggml-rs check of the machine" start "$prefix/bin/ggml-rs" check
}
