# The targets on Windows and macOS: empty archives, which bring the libraries in `stage` to whatever links them.

foreach(name ggml-base ggml-cpu ggml)
    add_library(${name} STATIC "${PROJECT_BINARY_DIR}/${name}.c")
    # Under the usual name, a parent would install it over the real one.
    set_property(TARGET ${name} PROPERTY OUTPUT_NAME ${name}-stub)
endforeach()

if(kind STREQUAL STATIC)
    set(installed libggml.a)
elseif(WIN32)
    set(installed libggml.dll.a libggml-cpu.dll.a libggml-base.dll.a)
else()
    set(installed libggml-base.${so_version}.dylib)
endif()
list(TRANSFORM installed PREPEND "${stage}/lib/" OUTPUT_VARIABLE staged)
set(linked ${staged})
if(APPLE AND kind STREQUAL SHARED)
    # From this CMake gives programs the folder to load it from, and takes it back when they are installed.
    add_library(ggml-rs-dylib SHARED IMPORTED GLOBAL)
    set_target_properties(ggml-rs-dylib PROPERTIES IMPORTED_LOCATION "${staged}" IMPORTED_SONAME "@rpath/${installed}")
    set(linked ggml-rs-dylib)
endif()
foreach(library IN LISTS linked)
    target_link_libraries(ggml-base INTERFACE "$<BUILD_INTERFACE:${library}>")
endforeach()

if(kind STREQUAL STATIC)
    # The same as in cmake/install/.
    set(system_libraries iconv)
    if(WIN32)
        set(system_libraries ntdll userenv ws2_32 dbghelp)
    endif()
    target_link_libraries(ggml-base INTERFACE ${system_libraries})
elseif(WIN32)
    # Windows looks for a DLL beside the program.
    set(programs "${CMAKE_BINARY_DIR}")
    if(CMAKE_RUNTIME_OUTPUT_DIRECTORY)
        set(programs "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
    endif()
    add_custom_target(ggml-rs-dlls
        COMMAND "${CMAKE_COMMAND}" -E make_directory "${programs}"
        COMMAND "${CMAKE_COMMAND}" -E copy_if_different
                "${stage}/bin/ggml.dll" "${stage}/bin/ggml-base.dll" "${stage}/bin/ggml-cpu.dll" "${programs}"
        VERBATIM)
    add_dependencies(ggml-rs-dlls ggml-rs)
    add_dependencies(ggml-base ggml-rs-dlls)
endif()
