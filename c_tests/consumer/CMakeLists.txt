# A user's project. TAKE_GGML_BY chooses how it gets ggml, and GGML_SOURCE says from where.

cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C)

if(TAKE_GGML_BY STREQUAL "find_package")
    find_package(ggml 1.0 REQUIRED)
    set(libraries ggml::ggml ggml::ggml-base ggml::ggml-cpu)
elseif(TAKE_GGML_BY STREQUAL "add_subdirectory")
    add_subdirectory("${GGML_SOURCE}" ggml)
    set(libraries ggml)
else()
    include(FetchContent)
    FetchContent_Declare(ggml GIT_REPOSITORY "${GGML_SOURCE}" GIT_TAG "${GGML_REVISION}")
    FetchContent_MakeAvailable(ggml)
    set(libraries ggml)
endif()

add_executable(demo ../../examples/demo.c)
target_link_libraries(demo PRIVATE ${libraries} m)
