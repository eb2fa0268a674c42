// The functions of upstream's Vulkan plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#define GGML_VK_NAME "Vulkan"
#define GGML_VK_MAX_DEVICES 16

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_vk_reg(void);

// Starts a backend on the device with this index.
GGML_BACKEND_API ggml_backend_t ggml_backend_vk_init(size_t device);

// Whether a backend is this plugin's.
GGML_BACKEND_API bool ggml_backend_is_vk(ggml_backend_t backend);

// How many devices the plugin has found.
GGML_BACKEND_API int ggml_backend_vk_get_device_count(void);

// Writes a device's description into `size` bytes of `text`.
GGML_BACKEND_API void ggml_backend_vk_get_device_description(int device, char *text, size_t size);

// A device's memory, in bytes.
GGML_BACKEND_API void ggml_backend_vk_get_device_memory(int device, size_t *free, size_t *total);

// Memory on a device.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_vk_buffer_type(size_t device);

// Host memory that the devices copy from fastest.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_vk_host_buffer_type(void);

#ifdef __cplusplus
}
#endif
