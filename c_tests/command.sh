# The suite of `run` for the ggml-rs command, and for code that was built for ggml 0.x. It needs no other ggml:
# conformance/installed tries real ones.
# shellcheck shell=bash disable=SC2154,SC2016

ggml_rs() {
    "$prefix/bin/ggml-rs" "$@"
}

# says STATUS PATTERN COMMAND...: whether the command ends so, and its standard error is one line that matches.
says() {
    local errors status
    errors=$("${@:3}" 2>&1 > output)
    status=$?
    echo "status $status: $errors"
    # shellcheck disable=SC2053
    [ $status = "$1" ] && [[ $errors == $2 && $errors != *$'\n'* ]]
}

keeps_streams_and_arguments() {
    [ "$(echo in | ggml_rs run -q sh -c 'cat; echo "$@" >&2' sh --quiet 'a  b' 2>&1)" = $'in\n--quiet a  b' ]
}

# The shell's own number shows that no process stands between the caller and the program.
keeps_the_process() {
    local numbers
    mapfile -t numbers < <(sh -c 'echo $$; exec "$0" run sh -c "echo \$\$"' "$prefix/bin/ggml-rs")
    [ "${numbers[0]}" = "${numbers[1]}" ]
}

keeps_what_is_inherited() {
    "${cc[@]}" "${strict[@]}" "$root/c_tests/command/inherited.c" -ldl -o inherited &&
        [ "$(./inherited)" = "$(ggml_rs run ./inherited)" ] && trap '' PIPE HUP &&
        [ "$(./inherited 7< /dev/null <&-)" = "$(ggml_rs run ./inherited 7< /dev/null <&-)" ]
}

keeps_other_preloads() {
    [ "$(LD_PRELOAD=libm.so.6 ggml_rs run "$prefix/bin/ggml-rs" run printenv LD_PRELOAD)" = "libm.so.6:$(ggml_rs info plugin)" ]
}

exports_only_entry_points() {
    [ "$(nm -D --defined-only "$(ggml_rs info plugin)" | awk '{ print $3 }' | sort | xargs)" = \
        "ggml_backend_cpu_reg ggml_backend_init ggml_backend_score ggml_graph_compute" ]
}

names_the_folders() {
    ggml_rs info | grep "^version .*$(ggml_rs --version | cut -d' ' -f2)" && [ -f "$(ggml_rs info include)/ggml.h" ] &&
        [ -f "$(ggml_rs info cmake)/ggml-config.cmake" ] && [ -f "$(ggml_rs info pkgconfig)/ggml.pc" ] &&
        [ "$(GGML_RS_SIMD=portable ggml_rs info simd)" = portable ]
}

# old SONAME PART: builds a base library for ggml 0.x in old/, and that part of command/old.c on it as old/PART.
old() {
    local build=("${cc[@]}" "$root/c_tests/command/old.c" -fPIC)
    rm -rf old && mkdir old && "${build[@]}" -DBASE -shared -Wl,-soname,"$1" -o "old/$1" &&
        { [ "$2" != PLUGIN ] || build+=(-shared); } &&
        "${build[@]}" -D"$2" "old/$1" -Wl,--enable-new-dtags,-rpath,'$ORIGIN' -o "old/$2"
}

steps_aside_in_a_child() {
    old libggml-base.so.0 USES_CPU &&
        says 0 "ggml-rs: leaving ggml in */libggml-base.so.0 as it is: *no version*" "$1/bin/ggml-rs" run sh -c 'old/USES_CPU; true' &&
        [ "$(cat output)" = "the old CPU backend" ] && says 0 "" "$1/bin/ggml-rs" run --quiet old/USES_CPU
}

works_in_a_path_with_a_space() {
    mkdir -p "a b/lib" && cp -R "$prefix/bin" "a b" && cp -R "$prefix/lib/ggml-rs" "a b/lib" && steps_aside_in_a_child "$work/a b"
}

leaves_the_whole_library_alone() {
    link "${cc[@]}" -DUSES_CPU "$root/c_tests/command/old.c" && says 0 "*it is ggml-rs already" ggml_rs run ./program
}

refuses_an_old_plugin() {
    old "$1" PLUGIN && link "${cc[@]}" -DPLUGIN_HOST "$root/c_tests/command/old.c" &&
        says 0 "*built for $1*ggml-rs run*" env LD_LIBRARY_PATH="$prefix/lib" GGML_BACKEND_PATH=old/PLUGIN ./program &&
        [ "$(cat output)" = "1 backends" ]
}

# refuses_an_old_program SONAME VARIABLE=VALUE
refuses_an_old_program() {
    old "$1" PROGRAM && old/PROGRAM && says 134 "*built for ggml 0.x*ggml-rs run*" env "$2" old/PROGRAM
}

suite_command() {
    check "run keeps the exit status" says 7 "ggml-rs: sh ran without ggml-rs: *" ggml_rs run sh -c 'exit 7'
    check "run keeps a fatal signal" says 137 "ggml-rs: sh ran without ggml-rs: *" env "$prefix/bin/ggml-rs" run sh -c 'kill -KILL $$'
    check "run --quiet" says 0 "" ggml_rs run --quiet true
    check "run of a missing program" says 127 "ggml-rs: cannot run absent-program: *" ggml_rs run absent-program
    check "run keeps streams and arguments" keeps_streams_and_arguments
    check "run keeps the process" keeps_the_process
    check "run keeps what is inherited" keeps_what_is_inherited
    check "run keeps other preloads" keeps_other_preloads
    check "run steps aside in a child" steps_aside_in_a_child "$prefix"
    check "run in a path with a space" works_in_a_path_with_a_space
    check "run leaves the whole library alone" leaves_the_whole_library_alone
    check "info" names_the_folders
    check "the guest exports only its entry points" exports_only_entry_points
    check "a plugin of 0.x is refused" refuses_an_old_plugin libggml-base.so.0
    check "a plugin without a version is refused" refuses_an_old_plugin libggml-base.so
    check "a program of 0.x is refused on the search path" refuses_an_old_program libggml-base.so LD_LIBRARY_PATH="$prefix/lib"
    check "a program of 0.x is refused when preloaded" refuses_an_old_program libggml-base.so.0 LD_PRELOAD="$prefix/lib/libggml-base.so.1"
}
