# Sets max_name and so_version. Upstream is compiled with its parent's flags, so parents give GGML_MAX_NAME there.

get_directory_property(definitions COMPILE_DEFINITIONS)
get_directory_property(options COMPILE_OPTIONS)
string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
set(flags "${CMAKE_C_FLAGS} ${CMAKE_CXX_FLAGS} ${CMAKE_C_FLAGS_${type}} ${CMAKE_CXX_FLAGS_${type}} ${definitions} ${options}")
set(max_name 64)
if(GGML_MAX_NAME)
    set(max_name "${GGML_MAX_NAME}")
elseif(flags MATCHES "GGML_MAX_NAME=([0-9]+)")
    set(max_name ${CMAKE_MATCH_1})
endif()

# As build.rs names it.
set(so_version 1)
if(NOT max_name EQUAL 64)
    set(so_version 1-name${max_name})
endif()
