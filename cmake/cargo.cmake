# The target ggml-rs, which has install.sh build the library and lay it out as a prefix in the folder `stage`.

# Unset as in a plain build, with which cargo can then share its folder.
set(environment --unset=GGML_MAX_NAME)
if(NOT max_name EQUAL 64)
    set(environment "GGML_MAX_NAME=${max_name}")
endif()
# The parent's compiler builds its programs too, so they have the same C runtime.
list(APPEND environment GGML_RS_ALLOW_MSVCRT=1)
if(CMAKE_OSX_SYSROOT)
    # Xcode's compiler does not find the system's libraries by itself.
    list(APPEND environment "SDKROOT=${CMAKE_OSX_SYSROOT}")
endif()

set(rust_target "${GGML_RS_TARGET}")
if(WIN32 AND NOT rust_target)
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

get_filename_component(cargo_folder "${GGML_RS_CARGO}" DIRECTORY)
find_program(GGML_RS_RUSTC rustc HINTS "${cargo_folder}" REQUIRED NO_CMAKE_FIND_ROOT_PATH DOC "The rustc that cargo uses")

# It runs in every build: cargo knows best what is out of date.
get_filename_component(library_folder "${GGML_RS_TARGET_DIR}" ABSOLUTE)
add_custom_target(ggml-rs ALL
    COMMAND "${CMAKE_COMMAND}" -E env ${environment} "GGML_RS_TARGET=${rust_target}" "PROFILE=${GGML_RS_CARGO_PROFILE}"
            "CARGO=${GGML_RS_CARGO}" "RUSTC=${GGML_RS_RUSTC}" "CC=${CMAKE_C_COMPILER}" "NM=${CMAKE_NM}"
            "GGML_RS_ONNX=$<BOOL:${GGML_RS_ONNX}>"
            sh cmake/install.sh "${stage}" "${library_folder}"
    BYPRODUCTS ${staged}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    USES_TERMINAL VERBATIM)
