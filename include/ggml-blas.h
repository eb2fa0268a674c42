// The functions of upstream's BLAS plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_blas_reg(void);

// Starts a backend.
GGML_BACKEND_API ggml_backend_t ggml_backend_blas_init(void);

// Whether a backend is this plugin's.
GGML_BACKEND_API bool ggml_backend_is_blas(ggml_backend_t backend);

// Sets the threads of a backend's later computations.
GGML_BACKEND_API void ggml_backend_blas_set_n_threads(ggml_backend_t backend, int n_threads);

#ifdef __cplusplus
}
#endif
