// The functions of upstream's VirtGPU plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_virtgpu_reg(void);

#ifdef __cplusplus
}
#endif
