# The target ggml-rs, which has cargo build the library and lays it out as a prefix in the folder `stage`.

set(stage "${PROJECT_BINARY_DIR}/stage")
set(built "${GGML_RS_TARGET_DIR}")
# Unset as in a plain build, with which cargo can then share its folder.
set(environment --unset=GGML_MAX_NAME)
if(NOT max_name EQUAL 64)
    set(environment "GGML_MAX_NAME=${max_name}")
endif()
set(target_flags "")

set(rust_target "${GGML_RS_TARGET}")
if(CMAKE_CROSSCOMPILING AND NOT rust_target)
    if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|x86_64)$")
        message(FATAL_ERROR "Set GGML_RS_TARGET to Rust's name for ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
    endif()
    set(rust_target ${CMAKE_SYSTEM_PROCESSOR}-unknown-linux-gnu)
endif()
if(rust_target)
    string(MAKE_C_IDENTIFIER "${rust_target}" lower)
    string(TOUPPER "${lower}" upper)
    list(APPEND environment "CC_${lower}=${CMAKE_C_COMPILER}" "CARGO_TARGET_${upper}_LINKER=${CMAKE_C_COMPILER}")
    set(target_flags --target ${rust_target})
    string(APPEND built "/${rust_target}")
endif()
string(REGEX REPLACE "^dev$" debug folder "${GGML_RS_CARGO_PROFILE}")

# It runs in every build: cargo knows best what is out of date.
add_custom_target(ggml-rs ALL
    COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${GGML_RS_CARGO}" rustc --locked --lib ${target_flags}
            --profile ${GGML_RS_CARGO_PROFILE} --crate-type cdylib,staticlib --target-dir "${GGML_RS_TARGET_DIR}"
    COMMAND "${CMAKE_COMMAND}" -E env "CC=${CMAKE_C_COMPILER}" "NM=${CMAKE_NM}" sh cmake/install.sh "${built}/${folder}" "${stage}"
    BYPRODUCTS "${stage}/lib/libggml.a"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    USES_TERMINAL VERBATIM)
