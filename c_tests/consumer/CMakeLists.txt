# A user's project. TAKE_GGML_BY chooses how it gets ggml, and GGML_SOURCE says from where.

cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C)

if(TAKE_GGML_BY STREQUAL "find_package")
    find_package(ggml 1.0 REQUIRED)
    if(NOT GGML_VERSION_MAJOR EQUAL 1 OR NOT EXISTS "${GGML_LIBRARY}" OR NOT EXISTS "${GGML_BASE_LIBRARY}")
        message(FATAL_ERROR "The package does not give its version and its libraries.")
    endif()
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

if(NOT GGML_CPU)
    message(FATAL_ERROR "Without GGML_CPU, llama.cpp would leave out some of its tools.")
endif()

add_executable(demo ../../examples/demo.c)
target_link_libraries(demo PRIVATE ${libraries} m)
