# The targets on Linux, which are the libraries themselves. ggml-base holds all the code and state, even in its objects,
# and the other two lead to it.

set(staged "${stage}/lib/libggml.a")
set(installed libggml-base.a)
if(kind STREQUAL SHARED)
    set(installed libggml-base.so.${so_version})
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

foreach(name ggml-base ggml-cpu ggml)
    add_library(${name} ${kind} "${PROJECT_BINARY_DIR}/${name}.c")
    set_property(TARGET ${name} PROPERTY SOVERSION ${so_version})
    if(kind STREQUAL SHARED)
        set_property(TARGET ${name} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
    endif()
endforeach()
target_link_libraries(ggml-base PRIVATE ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS} m)

# What install.sh built takes the place of ggml-base's empty object. A copy of its finished library would not do:
# parents link $<TARGET_OBJECTS:ggml-base>, and add sources to the target.
set_source_files_properties("${PROJECT_BINARY_DIR}/ggml-base.c" PROPERTIES OBJECT_DEPENDS "${staged}")
set_property(TARGET ggml-base PROPERTY C_COMPILER_LAUNCHER
    sh "${PROJECT_SOURCE_DIR}/cmake/as-object.sh" "${stage}/lib" "${CMAKE_LINKER}" "${CMAKE_NM}" "${CMAKE_OBJCOPY}")

if(kind STREQUAL SHARED)
    # Worker threads outlive `dlclose`, hence `nodelete`.
    target_link_options(ggml-base PRIVATE "LINKER:--gc-sections,-Bsymbolic,-z,nodelete")
    # So that `dlopen` of either finds every function.
    target_link_options(ggml-cpu PRIVATE "LINKER:--no-as-needed")
    target_link_options(ggml PRIVATE "LINKER:--no-as-needed")
endif()
