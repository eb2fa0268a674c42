// The functions of upstream's CUDA, HIP or MUSA plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

#if defined(GGML_USE_HIP)
#define GGML_CUDA_NAME "ROCm"
#define GGML_CUBLAS_NAME "hipBLAS"
#elif defined(GGML_USE_MUSA)
#define GGML_CUDA_NAME "MUSA"
#define GGML_CUBLAS_NAME "muBLAS"
#else
#define GGML_CUDA_NAME "CUDA"
#define GGML_CUBLAS_NAME "cuBLAS"
#endif
#define GGML_CUDA_MAX_DEVICES 16

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_cuda_reg(void);

// Starts a backend on the device with this index.
GGML_BACKEND_API ggml_backend_t ggml_backend_cuda_init(int device);

// Whether a backend is this plugin's.
GGML_BACKEND_API bool ggml_backend_is_cuda(ggml_backend_t backend);

// How many devices the plugin has found.
GGML_BACKEND_API int ggml_backend_cuda_get_device_count(void);

// Writes a device's description into `size` bytes of `text`.
GGML_BACKEND_API void ggml_backend_cuda_get_device_description(int device, char *text, size_t size);

// A device's memory, in bytes.
GGML_BACKEND_API void ggml_backend_cuda_get_device_memory(int device, size_t *free, size_t *total);

// Memory on a device.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_cuda_buffer_type(int device);

// Host memory that the devices copy from fastest.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_cuda_host_buffer_type(void);

// Pins memory of the caller's, for faster copies. Returns whether it did.
GGML_BACKEND_API bool ggml_backend_cuda_register_host_buffer(void *memory, size_t size);

// Undoes that.
GGML_BACKEND_API void ggml_backend_cuda_unregister_host_buffer(void *memory);

// Gives one tensor on each backend the sum of them all. Returns whether it did.
GGML_BACKEND_API bool ggml_backend_cuda_allreduce_tensor(ggml_backend_t *backends, struct ggml_tensor **tensors,
                                                         size_t n_backends);

#ifdef __cplusplus
}
#endif
