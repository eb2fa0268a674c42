# Builds the backends that options such as GGML_RPC ask for, from the copy of upstream's source in GGML_RS_UPSTREAM.
# Each is built by its own CMake file there, on upstream's headers, and is linked to our ggml-base.

# Options that tune upstream's CPU code need no action, as the SIMD level is chosen at run time. A missing device does.
set(plugins "")
foreach(backend BLAS CANN CUDA ET HEXAGON HIP METAL MUSA OPENCL OPENVINO RPC SYCL VIRTGPU VULKAN WEBGPU ZDNN ZENDNN)
    if(GGML_${backend} AND NOT GGML_RS_UPSTREAM)
        message(WARNING "GGML_${backend} is ignored: ggml-rs holds the CPU backend only. To build that backend as a plugin, "
                        "set GGML_RS_UPSTREAM to the ggml folder of a copy of upstream's source.")
    elseif(GGML_${backend})
        list(APPEND plugins ${backend})
    endif()
endforeach()
if(NOT plugins)
    return()
endif()

if(WIN32 OR APPLE)
    message(FATAL_ERROR "Plugins (${plugins}) can only be built this way on Linux. Build them in upstream's own tree.")
elseif(kind STREQUAL STATIC)
    message(FATAL_ERROR "Plugins (${plugins}) need the shared libraries. Set BUILD_SHARED_LIBS, and not GGML_STATIC.")
endif()
set(upstream_project "")
if(EXISTS "${GGML_RS_UPSTREAM}/src/ggml-backend-impl.h")
    file(READ "${GGML_RS_UPSTREAM}/CMakeLists.txt" upstream_project)
endif()
if(NOT upstream_project MATCHES "set\\(GGML_VERSION_MAJOR 1\\)")
    message(FATAL_ERROR "GGML_RS_UPSTREAM is ${GGML_RS_UPSTREAM}, which is not the ggml folder of upstream's version 1.")
endif()

# The backends read dozens of options, whose defaults are in that file, before it turns to its own targets.
enable_language(CXX)
string(REGEX MATCH "\noption\\(.*\nadd_subdirectory\\(src\\)" upstream_options "${upstream_project}")
string(REPLACE "add_subdirectory(src)" "" upstream_options "${upstream_options}")
cmake_language(EVAL CODE "${upstream_options}")
include("${GGML_RS_UPSTREAM}/cmake/common.cmake")
include(CheckCXXCompilerFlag)
list(APPEND CMAKE_MODULE_PATH "${GGML_RS_UPSTREAM}/cmake")

# Each backend's CMake file calls this.
function(ggml_add_backend_library name)
    add_library(${name} SHARED ${ARGN})
    target_include_directories(${name} BEFORE PRIVATE "${GGML_RS_UPSTREAM}/include" "${GGML_RS_UPSTREAM}/src")
    target_compile_definitions(${name} PRIVATE GGML_BACKEND_BUILD GGML_BACKEND_SHARED GGML_BACKEND_DL GGML_SHARED _GNU_SOURCE)
    # Without a build type it would be slow, which the library itself is not.
    target_compile_options(${name} PRIVATE "$<$<CONFIG:>:-O3;-DNDEBUG>")
    if(NOT max_name EQUAL 64)
        target_compile_definitions(${name} PRIVATE ggml_init=ggml_init_max_name_${max_name})
    endif()
    target_link_libraries(${name} PRIVATE ggml-base)

    # The library loads the plugins that lie beside it.
    get_target_property(folder ggml-base LIBRARY_OUTPUT_DIRECTORY)
    if(NOT folder)
        get_target_property(folder ggml-base BINARY_DIR)
    endif()
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}")
    set_property(TARGET ${name} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
    install(TARGETS ${name} LIBRARY DESTINATION lib)
    if(GGML_BACKEND_DL)
        add_dependencies(ggml ${name})
    else()
        target_link_libraries(ggml PUBLIC ${name})
    endif()
endfunction()

foreach(backend IN LISTS plugins)
    string(TOLOWER "ggml-${backend}" name)
    add_subdirectory("${GGML_RS_UPSTREAM}/src/${name}" ${name})
    if(NOT GGML_BACKEND_DL)
        target_compile_definitions(ggml INTERFACE GGML_USE_${backend})
    endif()
endforeach()
