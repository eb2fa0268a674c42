# main.c on the llama.cpp in LLAMA_SOURCE, which takes its ggml from CMAKE_PREFIX_PATH.

cmake_minimum_required(VERSION 3.18)
project(complete LANGUAGES C CXX)

find_package(ggml REQUIRED)
set(LLAMA_USE_SYSTEM_GGML ON CACHE BOOL "")
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
add_subdirectory("${LLAMA_SOURCE}" llama EXCLUDE_FROM_ALL)
add_executable(complete main.c)
target_link_libraries(complete PRIVATE llama)
