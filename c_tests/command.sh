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
        "ggml_backend_cpu_reg ggml_backend_init ggml_backend_score ggml_graph_compute ggml_quantize_chunk" ]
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

names_the_whole_library() {
    link "${cc[@]}" "$root/examples/demo.c" && says 0 "*it is ggml-rs already" ggml_rs run ./program &&
        ends 4 "*it is ggml-rs already*" ggml_rs check ./program < /dev/null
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

speaks_for_a_silenced_program() {
    old libggml-base.so.0 USES_CPU && says 0 "ggml-rs: leaving ggml in *" ggml_rs run sh -c 'old/USES_CPU 2> /dev/null'
}

# ends STATUS PATTERN COMMAND...: whether the command ends so, and its standard output matches.
ends() {
    local output status
    output=$("${@:3}")
    status=$?
    echo "status $status: $output"
    # shellcheck disable=SC2053
    [ $status = "$1" ] && [[ $output == $2 ]]
}

gives_each_run_the_input() {
    rm -f inputs && seq 100000 | ends 5 "*fails without*" ggml_rs check sh -c 'cksum >> inputs; exit 1' &&
        [ "$(uniq -c inputs | xargs)" = "3 $(seq 100000 | cksum)" ] && ends 4 "*" ggml_rs check true < <(yes)
}

says_why_it_was_not_used() {
    old libggml-base.so.0 USES_CPU && ends 4 "*NOT USED: leaving ggml in *no version*" ggml_rs check old/USES_CPU < /dev/null &&
        GGML_RS_DISABLE=1 ends 4 '*"reason": "*GGML_RS_DISABLE is set"*"verdict": "not used"*' ggml_rs check --json old/USES_CPU < /dev/null
}

finds_a_broken_library() {
    "$root/c_tests/command/break" "$prefix" broken && BROKEN=wrong ends 1 "*WRONG: Feed-forward Q4_K, 1 token is *% off*" broken/bin/ggml-rs check
}

# listing FOLDER: its names, kinds, modes and contents.
listing() {
    find "$1" -printf '%p %y %m %l\n' -type f -exec cksum {} \; | sort
}

# enables_plugins EXPECTED_FILES [OPTION]: also beside a CPU library that is no plugin, and an installation of ours.
enables_plugins() {
    local before
    old libggml-base.so.0 PLUGIN && rm -rf place && mkdir -p place/{"deep/a b",linked,lib} && cp -R "$prefix/lib/ggml-rs" place/lib &&
        cp old/PLUGIN "place/deep/a b/libggml-cpu-haswell.so" && cp old/libggml-base.so.0 place/linked/libggml-cpu.so &&
        before=$(listing place) && ends 0 "*added place/deep/a b/libggml-cpu-rs.so*" ggml_rs enable "${@:2}" place &&
        ends 0 "*replaced *" ggml_rs enable "${@:2}" place && cmp "place/deep/a b/libggml-cpu-rs.so" "$(ggml_rs info plugin)" &&
        [ "$(cd place && find deep linked -name '*rs*' -printf '%f %y\n' | sort | xargs)" = "$1" ] &&
        ends 0 "*removed *no longer enabled*" ggml_rs disable place && [ "$(listing place)" = "$before" ] &&
        ends 0 "*is not enabled*" ggml_rs disable place
}

# enables_an_environment PREFIX
enables_an_environment() {
    local before scripts=env/etc/conda
    local session=". $scripts/activate.d/ggml-rs.sh; . $scripts/activate.d/ggml-rs.sh; old/USES_CPU; . $scripts/deactivate.d/ggml-rs.sh"
    old libggml-base.so.0 USES_CPU && rm -rf env && mkdir -p env/{conda-meta,etc} && before=$(listing env) &&
        "$1/bin/ggml-rs" enable env && "$1/bin/ggml-rs" enable env &&
        says 0 "ggml-rs: leaving *" env -u LD_LIBRARY_PATH sh -uc "$session; old/USES_CPU; echo \${LD_PRELOAD-none} \${LD_LIBRARY_PATH-none}" &&
        [ "$(tail -n 1 output)" = "none none" ] &&
        says 0 "ggml-rs: leaving *" env LD_PRELOAD=libm.so.6 sh -uc "$session; printenv LD_PRELOAD" && [ "$(tail -n 1 output)" = libm.so.6 ] &&
        "$1/bin/ggml-rs" disable env && [ "$(listing env)" = "$before" ]
}

suite_command() {
    check "run keeps the exit status" says 7 "ggml-rs: sh ran without ggml-rs: *" ggml_rs run sh -c 'exit 7'
    check "run keeps a fatal signal" says 137 "ggml-rs: sh ran without ggml-rs: *" env "$prefix/bin/ggml-rs" run sh -c 'kill -KILL $$'
    check "run blames hidden symbols after a success" says 0 "*ran without ggml-rs: *hidden symbols" ggml_rs run cat /dev/null
    check "run does not after a failure" says 1 "*ran without ggml-rs: it ended before *" ggml_rs run false
    check "run speaks for a silenced program" speaks_for_a_silenced_program
    check "run --quiet" says 0 "" ggml_rs run --quiet true
    check "run of a missing program" says 127 "ggml-rs: cannot run absent-program: *" ggml_rs run absent-program
    check "run keeps streams and arguments" keeps_streams_and_arguments
    check "run keeps the process" keeps_the_process
    check "run keeps what is inherited" keeps_what_is_inherited
    check "run keeps other preloads" keeps_other_preloads
    check "run steps aside in a child" steps_aside_in_a_child "$prefix"
    check "run in a path with a space" works_in_a_path_with_a_space
    check "run leaves the whole library alone" leaves_the_whole_library_alone
    check "run and check name the whole library" names_the_whole_library
    check "check ends at Ctrl-C" ends 130 "" ggml_rs check sh -c 'kill -INT $PPID; sleep 1' < /dev/null
    check "check of this machine" ends 0 "*Reading memory*Convolution*PASS: *" ggml_rs check
    check "check finds a broken library" finds_a_broken_library
    check "check of a missing program" ends 127 "" ggml_rs check absent-program
    check "check gives each run the input" gives_each_run_the_input
    check "check says why it was not used" says_why_it_was_not_used
    check "enable links to the plugin" enables_plugins "libggml-cpu-rs.so l"
    check "enable copies it" enables_plugins "libggml-cpu-rs.so f libggml-rs.so f" --copy
    check "enable in a conda environment" enables_an_environment "$prefix"
    check "enable from a path with a space" enables_an_environment "$work/a b"
    check "enable refuses another folder" says 125 "ggml-rs: * holds no CPU plugin *" ggml_rs enable "$root/docs"
    check "info" names_the_folders
    check "the guest exports only its entry points" exports_only_entry_points
    check "a plugin of 0.x is refused" refuses_an_old_plugin libggml-base.so.0
    check "a plugin without a version is refused" refuses_an_old_plugin libggml-base.so
    check "a program of 0.x is refused on the search path" refuses_an_old_program libggml-base.so LD_LIBRARY_PATH="$prefix/lib"
    check "a program of 0.x is refused when preloaded" refuses_an_old_program libggml-base.so.0 LD_PRELOAD="$prefix/lib/libggml-base.so.1"
}
