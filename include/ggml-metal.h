// The functions of upstream's Metal plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_metal_reg(void);

// Starts a backend.
GGML_BACKEND_API ggml_backend_t ggml_backend_metal_init(void);

// Whether a backend is this plugin's.
GGML_BACKEND_API bool ggml_backend_is_metal(ggml_backend_t backend);

// Sets the callback that can stop a computation.
GGML_BACKEND_API void ggml_backend_metal_set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void *data);

// Whether the GPU belongs to Apple's family with this number.
GGML_BACKEND_API bool ggml_backend_metal_supports_family(ggml_backend_t backend, int family);

// Records a GPU trace of the next computation.
GGML_BACKEND_API void ggml_backend_metal_capture_next_compute(ggml_backend_t backend);

#ifdef __cplusplus
}
#endif
