// The functions of upstream's RPC plugin. They are not in ggml-rs: a program that calls them links that plugin.

#pragma once

#include "ggml-backend.h"

// The protocol that the plugin of ggml 1.0.0 speaks.
#define RPC_PROTO_MAJOR_VERSION 10
#define RPC_PROTO_MINOR_VERSION 0
#define RPC_PROTO_PATCH_VERSION 2

#define GGML_RPC_MAX_SERVERS 16

#ifdef __cplusplus
extern "C" {
#endif

// The plugin's devices, for `ggml_backend_register`.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_rpc_reg(void);

// Whether a backend is this plugin's.
GGML_BACKEND_API bool ggml_backend_is_rpc(ggml_backend_t backend);

// The devices of the server at `endpoint`, which is "HOST:PORT".
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_rpc_add_server(const char *endpoint);

// Starts a backend on a device of a server.
GGML_BACKEND_API ggml_backend_t ggml_backend_rpc_init(const char *endpoint, uint32_t device);

// Memory on a device of a server.
GGML_BACKEND_API ggml_backend_buffer_type_t ggml_backend_rpc_buffer_type(const char *endpoint, uint32_t device);

// Its size, in bytes.
GGML_BACKEND_API void ggml_backend_rpc_get_device_memory(const char *endpoint, uint32_t device, size_t *free, size_t *total);

// Serves `devices` to clients on the calling thread. Unless `cache_dir` is NULL, large tensors are kept there.
GGML_BACKEND_API void ggml_backend_rpc_start_server(const char *endpoint, const char *cache_dir, size_t n_threads,
                                                    size_t n_devices, ggml_backend_dev_t *devices);

#ifdef __cplusplus
}
#endif
