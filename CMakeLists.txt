# For add_subdirectory and FetchContent: drives cargo, and defines upstream's targets ggml, ggml-base and ggml-cpu.

cmake_minimum_required(VERSION 3.18)
project(ggml LANGUAGES C)

if(WIN32 AND (NOT MINGW OR CMAKE_SIZEOF_VOID_P EQUAL 4 OR CMAKE_SYSTEM_PROCESSOR MATCHES "^(ARM|arm|aarch)"))
    message(FATAL_ERROR "On Windows, ggml-rs can only be a subproject with MinGW for x86-64. "
                        "For MSVC, run its `make install` with MinGW, and use find_package(ggml).")
endif()

option(BUILD_SHARED_LIBS "Link shared libraries" ON)
# A parent reads it to decide which of its own programs to build.
option(GGML_CPU "The CPU backend, which ggml-rs always has" ON)
option(GGML_RS_ONNX "Run ONNX models" OFF)
set(GGML_RS_CARGO_PROFILE release CACHE STRING "The cargo profile, whatever CMAKE_BUILD_TYPE is")
set(GGML_RS_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(GGML_RS_TARGET "" CACHE STRING "Rust's name of the target, when cross-compiling")
set(GGML_RS_UPSTREAM "" CACHE PATH "The ggml folder of a copy of upstream's source, from which other backends are built")
find_program(GGML_RS_CARGO cargo PATHS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" REQUIRED NO_CMAKE_FIND_ROOT_PATH
             DOC "The cargo program")
find_package(Threads REQUIRED)

include(cmake/max-name.cmake)

set(kind STATIC)
if(BUILD_SHARED_LIBS AND NOT GGML_STATIC)
    set(kind SHARED)
endif()
set(stage "${PROJECT_BINARY_DIR}/stage")
set(system_libraries "")
foreach(name ggml-base ggml-cpu ggml)
    file(CONFIGURE OUTPUT "${name}.c" CONTENT "typedef int no_code;\n")
endforeach()

# Either file makes the three targets. They are ordinary libraries, since parents set their properties and install them.
# It lists the `staged` files that they need from cargo, and the `installed` ones and `system_libraries` that a program links.
if(WIN32 OR APPLE)
    include(cmake/stub-targets.cmake)
else()
    include(cmake/elf-targets.cmake)
endif()
include(cmake/cargo.cmake)

add_dependencies(ggml-base ggml-rs)
foreach(name ggml-base ggml-cpu ggml)
    add_library(ggml::${name} ALIAS ${name})
    set_target_properties(${name} PROPERTIES UNITY_BUILD OFF INTERPROCEDURAL_OPTIMIZATION OFF)
endforeach()
target_link_libraries(ggml-cpu PUBLIC ggml-base)
# A parent may export ggml alone, so there it names the installed files in place of the other targets.
target_link_libraries(ggml PUBLIC "$<BUILD_INTERFACE:ggml-cpu>" "$<BUILD_INTERFACE:ggml-base>")
foreach(file IN LISTS installed)
    target_link_libraries(ggml INTERFACE "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/${file}>")
endforeach()
target_link_libraries(ggml INTERFACE ${system_libraries})
target_include_directories(ggml-base PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_definitions(ggml INTERFACE GGML_USE_CPU)
if(NOT max_name EQUAL 64)
    target_compile_definitions(ggml-base PUBLIC GGML_MAX_NAME=${max_name})
endif()

install(DIRECTORY "${stage}/" DESTINATION . USE_SOURCE_PERMISSIONS)
if(kind STREQUAL STATIC AND NOT (WIN32 OR APPLE))
    # A parent that installs the target ggml puts an archive without code in the place of libggml.a.
    install(TARGETS ggml-base ARCHIVE DESTINATION lib)
endif()

include(cmake/plugins.cmake)
