# llama.cpp includes this file from its ggml folder.

# Upstream's version names further warnings for a compiler. Ours names none.
function(ggml_get_flags compiler version)
    set(GF_C_FLAGS "" PARENT_SCOPE)
    set(GF_CXX_FLAGS "" PARENT_SCOPE)
endfunction()
