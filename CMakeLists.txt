# For add_subdirectory and FetchContent: drives cargo, and defines upstream's targets ggml, ggml-base and ggml-cpu.

cmake_minimum_required(VERSION 3.18)
project(ggml LANGUAGES C)

option(BUILD_SHARED_LIBS "Link shared libraries" ON)
# A parent reads it to decide which of its own programs to build.
option(GGML_CPU "The CPU backend, which ggml-rs always has" ON)
set(GGML_RS_CARGO_PROFILE release CACHE STRING "The cargo profile, whatever CMAKE_BUILD_TYPE is")
set(GGML_RS_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
find_program(GGML_RS_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" REQUIRED DOC "The cargo program")

if(CMAKE_CROSSCOMPILING)
    message(FATAL_ERROR "ggml-rs builds for the host only. Build it for the target with cargo, and use find_package(ggml).")
endif()

# Options that tune upstream's CPU code need no action, as the SIMD level is chosen at run time. A missing device does.
foreach(backend BLAS CANN CUDA ET HEXAGON HIP METAL MUSA OPENCL OPENVINO RPC SYCL VIRTGPU VULKAN WEBGPU ZDNN ZENDNN)
    if(GGML_${backend})
        message(WARNING "GGML_${backend} is ignored: ggml-rs builds the CPU backend only. "
                        "Build that backend from upstream, and put its plugin beside libggml-base.so.1.")
    endif()
endforeach()

string(REGEX REPLACE "^dev$" debug folder "${GGML_RS_CARGO_PROFILE}")
set(stage "${PROJECT_BINARY_DIR}/stage")
if(BUILD_SHARED_LIBS AND NOT GGML_STATIC)
    set(libraries "${stage}/lib/libggml.so.1" "${stage}/lib/libggml-cpu.so.1" "${stage}/lib/libggml-base.so.1")
    set(system_libraries "")
else()
    find_package(Threads REQUIRED)
    set(libraries "${stage}/lib/libggml.a")
    set(system_libraries ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS} m)
endif()

# It runs in every build: cargo knows best what is out of date.
add_custom_target(ggml-rs ALL
    COMMAND "${GGML_RS_CARGO}" rustc --locked --lib --profile ${GGML_RS_CARGO_PROFILE} --crate-type cdylib,staticlib
            --target-dir "${GGML_RS_TARGET_DIR}"
    COMMAND "${CMAKE_COMMAND}" -E env "CC=${CMAKE_C_COMPILER}" sh cmake/install.sh "${GGML_RS_TARGET_DIR}/${folder}" "${stage}"
    BYPRODUCTS ${libraries}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    USES_TERMINAL VERBATIM)

foreach(name ggml ggml-base ggml-cpu)
    add_library(${name} INTERFACE)
    add_library(ggml::${name} ALIAS ${name})
    add_dependencies(${name} ggml-rs)
    target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
    target_link_libraries(${name} INTERFACE ${libraries} ${system_libraries})
endforeach()
target_compile_definitions(ggml INTERFACE GGML_USE_CPU)

install(DIRECTORY "${stage}/" DESTINATION . USE_SOURCE_PERMISSIONS)
