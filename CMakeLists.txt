# For add_subdirectory and FetchContent: drives cargo, and defines upstream's targets ggml, ggml-base and ggml-cpu.

cmake_minimum_required(VERSION 3.18)
project(ggml LANGUAGES C)

if(WIN32 OR APPLE)
    message(FATAL_ERROR "On ${CMAKE_SYSTEM_NAME}, ggml-rs cannot be a subproject. Run its `make install`, and use find_package(ggml).")
endif()

option(BUILD_SHARED_LIBS "Link shared libraries" ON)
# A parent reads it to decide which of its own programs to build.
option(GGML_CPU "The CPU backend, which ggml-rs always has" ON)
set(GGML_RS_CARGO_PROFILE release CACHE STRING "The cargo profile, whatever CMAKE_BUILD_TYPE is")
set(GGML_RS_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(GGML_RS_TARGET "" CACHE STRING "Rust's name of the target, when cross-compiling")
set(GGML_RS_UPSTREAM "" CACHE PATH "The ggml folder of a copy of upstream's source, from which other backends are built")
find_program(GGML_RS_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" REQUIRED NO_CMAKE_FIND_ROOT_PATH
             DOC "The cargo program")
find_package(Threads REQUIRED)

include(cmake/max-name.cmake)
include(cmake/cargo.cmake)

set(kind STATIC)
set(installed_base libggml-base.a)
if(BUILD_SHARED_LIBS AND NOT GGML_STATIC)
    set(kind SHARED)
    set(installed_base libggml-base.so.${so_version})
endif()

# The files keep their usual names: the installed ones have them, and the library knows its own kind by them.
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME OFF)
foreach(configuration DEBUG RELEASE RELWITHDEBINFO MINSIZEREL)
    set(CMAKE_${configuration}_POSTFIX "")
endforeach()
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
    cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [[${CMAKE_SOURCE_DIR}]]
                              CALL set_property TARGET ggml-base ggml-cpu ggml PROPERTY SOVERSION ${so_version})")
endif()

# They are ordinary libraries, since parents set their properties, install them and take their objects.
# ggml-base holds all the code and state, and the other two lead to it.
foreach(name ggml-base ggml-cpu ggml)
    file(CONFIGURE OUTPUT "${name}.c" CONTENT "typedef int no_code;\n")
    add_library(${name} ${kind} "${PROJECT_BINARY_DIR}/${name}.c")
    add_library(ggml::${name} ALIAS ${name})
    set_target_properties(${name} PROPERTIES SOVERSION ${so_version} UNITY_BUILD OFF INTERPROCEDURAL_OPTIMIZATION OFF)
    if(kind STREQUAL SHARED)
        set_property(TARGET ${name} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
    endif()
endforeach()
target_link_libraries(ggml-cpu PUBLIC ggml-base)
# A parent may export ggml alone, so there it names the installed file in place of the other targets.
target_link_libraries(ggml PUBLIC "$<BUILD_INTERFACE:ggml-cpu>" "$<BUILD_INTERFACE:ggml-base>"
                           INTERFACE "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/${installed_base}>")
target_link_libraries(ggml-base PRIVATE ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS} m)
target_include_directories(ggml-base PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_definitions(ggml INTERFACE GGML_USE_CPU)
if(NOT max_name EQUAL 64)
    target_compile_definitions(ggml-base PUBLIC GGML_MAX_NAME=${max_name})
endif()

# What cargo built takes the place of ggml-base's empty object.
add_dependencies(ggml-base ggml-rs)
set_source_files_properties("${PROJECT_BINARY_DIR}/ggml-base.c" PROPERTIES OBJECT_DEPENDS "${stage}/lib/libggml.a")
set_property(TARGET ggml-base PROPERTY C_COMPILER_LAUNCHER
    sh "${PROJECT_SOURCE_DIR}/cmake/as-object.sh" "${stage}/lib" "${CMAKE_LINKER}" "${CMAKE_NM}" "${CMAKE_OBJCOPY}")

if(kind STREQUAL SHARED)
    # Worker threads outlive `dlclose`, hence `nodelete`.
    target_link_options(ggml-base PRIVATE "LINKER:--version-script,${PROJECT_SOURCE_DIR}/cmake/exports.map"
                                          "LINKER:--gc-sections,-Bsymbolic,-z,nodelete")
    # So that `dlopen` of either finds every function.
    target_link_options(ggml-cpu PRIVATE "LINKER:--no-as-needed")
    target_link_options(ggml PRIVATE "LINKER:--no-as-needed")
endif()

install(DIRECTORY "${stage}/" DESTINATION . USE_SOURCE_PERMISSIONS)
if(kind STREQUAL STATIC)
    # A parent that installs the target ggml puts an archive without code in the place of libggml.a.
    install(TARGETS ggml-base ARCHIVE DESTINATION lib)
endif()

include(cmake/plugins.cmake)
