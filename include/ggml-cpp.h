// Owning C++ pointers: `ggml_context_ptr ctx(ggml_init(params));` frees the context at the end of its scope.

#pragma once

#ifndef __cplusplus
#error "ggml-cpp.h needs a C++ compiler"
#endif

#include <memory>

#include "ggml.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "gguf.h"

// Declares `NAME_deleter` and `NAME_ptr`. The deleters' names are part of the mangled names of clients' functions.
#define GGML_OWNING_POINTER(name, release) \
    struct name##_deleter { \
        void operator()(name *object) const { release(object); } \
    }; \
    using name##_ptr = std::unique_ptr<name, name##_deleter>

GGML_OWNING_POINTER(ggml_context, ggml_free);
GGML_OWNING_POINTER(gguf_context, gguf_free);
GGML_OWNING_POINTER(ggml_gallocr, ggml_gallocr_free);
GGML_OWNING_POINTER(ggml_backend, ggml_backend_free);
GGML_OWNING_POINTER(ggml_backend_buffer, ggml_backend_buffer_free);
GGML_OWNING_POINTER(ggml_backend_event, ggml_backend_event_free);
GGML_OWNING_POINTER(ggml_backend_sched, ggml_backend_sched_free);

#undef GGML_OWNING_POINTER
