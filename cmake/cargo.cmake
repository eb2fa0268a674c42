# The target ggml-rs, which has cargo build the library and lays it out as a prefix in the folder `stage`.

set(built "${GGML_RS_TARGET_DIR}")
# Unset as in a plain build, with which cargo can then share its folder.
set(environment --unset=GGML_MAX_NAME)
if(NOT max_name EQUAL 64)
    set(environment "GGML_MAX_NAME=${max_name}")
endif()
set(target_flags "")

set(rust_target "${GGML_RS_TARGET}")
if(WIN32 AND NOT rust_target)
    # Rust's own default there is MSVC.
    set(rust_target x86_64-pc-windows-gnu)
elseif(APPLE AND CMAKE_OSX_ARCHITECTURES AND NOT rust_target)
    if(NOT CMAKE_OSX_ARCHITECTURES MATCHES "^(arm64|x86_64)$")
        message(FATAL_ERROR "ggml-rs builds for arm64 or for x86_64, not for ${CMAKE_OSX_ARCHITECTURES}.")
    endif()
    string(REPLACE arm64 aarch64 rust_target ${CMAKE_OSX_ARCHITECTURES}-apple-darwin)
elseif(CMAKE_CROSSCOMPILING AND NOT rust_target)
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

# On Windows and macOS, install.sh asks it where Rust's linker is.
get_filename_component(cargo_folder "${GGML_RS_CARGO}" DIRECTORY)
find_program(GGML_RS_RUSTC rustc HINTS "${cargo_folder}" NO_CMAKE_FIND_ROOT_PATH DOC "The rustc that cargo uses")

# It runs in every build: cargo knows best what is out of date.
add_custom_target(ggml-rs ALL
    COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${GGML_RS_CARGO}" rustc --locked --lib ${target_flags}
            --profile ${GGML_RS_CARGO_PROFILE} --crate-type cdylib,staticlib --target-dir "${GGML_RS_TARGET_DIR}"
    COMMAND "${CMAKE_COMMAND}" -E env "CC=${CMAKE_C_COMPILER}" "NM=${CMAKE_NM}" "RUSTC=${GGML_RS_RUSTC}"
            sh cmake/install.sh "${built}/${folder}" "${stage}"
    BYPRODUCTS ${staged}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    USES_TERMINAL VERBATIM)
