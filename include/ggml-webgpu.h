// The functions of upstream's WebGPU plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#define GGML_WEBGPU_NAME "WebGPU"

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_webgpu_reg(void);

// Starts a backend.
GGML_BACKEND_API ggml_backend_t ggml_backend_webgpu_init(void);

#ifdef __cplusplus
}
#endif
