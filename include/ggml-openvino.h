// The functions of upstream's OpenVINO plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#define GGML_OPENVINO_NAME "OPENVINO"

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_openvino_reg(void);

// Starts a backend on the device with this index.
GGML_BACKEND_API ggml_backend_t ggml_backend_openvino_init(int device);

// Whether a backend is this plugin's.
GGML_BACKEND_API bool ggml_backend_is_openvino(ggml_backend_t backend);

// How many devices the plugin has found.
GGML_BACKEND_API int ggml_backend_openvino_get_device_count(void);

// Memory on a device, and host memory for it.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_openvino_buffer_type(int device);
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_openvino_host_buffer_type(int device);

// Whether a buffer or a buffer type is one of those.
GGML_BACKEND_API bool ggml_backend_buffer_is_openvino(ggml_backend_buffer_t buffer);
GGML_BACKEND_API bool ggml_backend_buft_is_openvino(ggml_backend_buffer_type_t buft);
GGML_BACKEND_API bool ggml_backend_buft_is_openvino_host(ggml_backend_buffer_type_t buft);

// The number by which the plugin knows a buffer.
GGML_BACKEND_API size_t ggml_backend_openvino_buffer_get_ctx_id(ggml_backend_buffer_t buffer);

#ifdef __cplusplus
}
#endif
