// The functions of upstream's SYCL plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#define GGML_SYCL_NAME "SYCL"
#define GGML_SYCL_MAX_DEVICES 48

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_sycl_reg(void);

// Starts a backend on the device with this index.
GGML_BACKEND_API ggml_backend_t ggml_backend_sycl_init(int device);

// Whether a backend is this plugin's.
GGML_BACKEND_API bool ggml_backend_is_sycl(ggml_backend_t backend);

// How many devices the plugin has found.
GGML_BACKEND_API int ggml_backend_sycl_get_device_count(void);

// Writes a device's description into `size` bytes of `text`.
GGML_BACKEND_API void ggml_backend_sycl_get_device_description(int device, char *text, size_t size);

// A device's memory, in bytes.
GGML_BACKEND_API void ggml_backend_sycl_get_device_memory(int device, size_t *free, size_t *total);

// Memory on a device.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_sycl_buffer_type(int device);

// Host memory that the devices copy from fastest.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_sycl_host_buffer_type(void);

// Memory in which the devices share a matrix's rows, in these proportions.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_sycl_split_buffer_type(int main_device, const float *shares);

// Lists the devices in the log, or their numbers in `ids`.
GGML_BACKEND_API void ggml_backend_sycl_print_sycl_devices(void);
GGML_BACKEND_API void ggml_backend_sycl_get_gpu_list(int *ids, int max_len);

// A group of backends that can give one tensor on each the sum of them all.
GGML_BACKEND_API void *ggml_backend_sycl_comm_init(ggml_backend_t *backends, size_t n_backends);
GGML_BACKEND_API bool ggml_backend_sycl_comm_allreduce_tensor(void *group, struct ggml_tensor **tensors);
GGML_BACKEND_API void ggml_backend_sycl_comm_free(void *group);

#ifdef __cplusplus
}
#endif
