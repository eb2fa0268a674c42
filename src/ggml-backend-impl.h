// What a backend fills in, from the top down: a registration lists devices, a device makes backends and buffer types, a
// backend computes graphs, and a buffer type makes buffers.
//
// Each object has a table of functions, `iface`, and a `context` for its own use. A function does what its namesake in
// ggml-backend.h promises. Those marked with a default may be NULL. src/backend/vtable.rs has the same structs in Rust.

#pragma once

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Registrations

#define GGML_BACKEND_API_VERSION 3

struct ggml_backend_reg_i {
    const char *(*get_name)(ggml_backend_reg_t);
    size_t (*get_device_count)(ggml_backend_reg_t);
    ggml_backend_dev_t (*get_device)(ggml_backend_reg_t, size_t index);
    // Default: it has no functions of its own.
    void *(*get_proc_address)(ggml_backend_reg_t, const char *name);
};

struct ggml_backend_reg {
    // `GGML_BACKEND_API_VERSION`.
    int api_version;
    struct ggml_backend_reg_i iface;
    void *context;
};

// A plugin exports the first as `ggml_backend_init`. Where it comes in variants, each exports the second as
// `ggml_backend_score`: the highest score is loaded, and 0 never.
typedef ggml_backend_reg_t (*ggml_backend_init_t)(void);
typedef int (*ggml_backend_score_t)(void);

// These define the two exports, in a build with `GGML_BACKEND_DL`.
#define GGML_BACKEND_DL_IMPL(function) GGML_RS_PLUGIN_ENTRY(ggml_backend_reg_t, ggml_backend_init, function)
#define GGML_BACKEND_DL_SCORE_IMPL(function) GGML_RS_PLUGIN_ENTRY(int, ggml_backend_score, function)

#if !defined(GGML_BACKEND_DL)
#define GGML_RS_PLUGIN_ENTRY(result, name, function)
#elif defined(__cplusplus)
#define GGML_RS_PLUGIN_ENTRY(result, name, function) \
    extern "C" { GGML_BACKEND_API result name(void); } \
    result name(void) { return function(); }
#else
#define GGML_RS_PLUGIN_ENTRY(result, name, function) \
    GGML_BACKEND_API result name(void); \
    result name(void) { return function(); }
#endif

// ---- Devices

struct ggml_backend_device_i {
    const char *(*get_name)(ggml_backend_dev_t);
    const char *(*get_description)(ggml_backend_dev_t);
    void (*get_memory)(ggml_backend_dev_t, size_t *free, size_t *total);
    enum ggml_backend_dev_type (*get_type)(ggml_backend_dev_t);
    void (*get_props)(ggml_backend_dev_t, struct ggml_backend_dev_props *);
    ggml_backend_t (*init_backend)(ggml_backend_dev_t, const char *params);
    ggml_backend_buffer_type_t (*get_buffer_type)(ggml_backend_dev_t);
    // Default, for these two: the device has none.
    ggml_backend_buffer_type_t (*get_host_buffer_type)(ggml_backend_dev_t);
    ggml_backend_buffer_t (*buffer_from_host_ptr)(ggml_backend_dev_t, void *memory, size_t size, size_t largest_tensor);
    bool (*supports_op)(ggml_backend_dev_t, const struct ggml_tensor *node);
    bool (*supports_buft)(ggml_backend_dev_t, ggml_backend_buffer_type_t);
    // Whether a node is worth copying its weights here. Default: no.
    bool (*offload_op)(ggml_backend_dev_t, const struct ggml_tensor *node);
    // Default, for these three: the device has no events.
    ggml_backend_event_t (*event_new)(ggml_backend_dev_t);
    void (*event_free)(ggml_backend_dev_t, ggml_backend_event_t);
    void (*event_synchronize)(ggml_backend_dev_t, ggml_backend_event_t);
};

struct ggml_backend_device {
    struct ggml_backend_device_i iface;
    ggml_backend_reg_t reg;
    void *context;
};

struct ggml_backend_event {
    struct ggml_backend_device *device;
    void *context;
};

// ---- Backends

// Lets a backend that reorders nodes keep `tensor` allocated until the node `until` has been computed.
struct ggml_backend_graph_optimize_params {
    void (*add_alloc_dep)(void *user_data, struct ggml_tensor *tensor, struct ggml_tensor *until);
    void *user_data;
};

struct ggml_backend_i {
    const char *(*get_name)(ggml_backend_t);
    // Releases the backend's struct too.
    void (*free)(ggml_backend_t);
    // Default, for these six: transfers are done before they return.
    void (*set_tensor_async)(ggml_backend_t, struct ggml_tensor *, const void *host, size_t offset, size_t size);
    void (*get_tensor_async)(ggml_backend_t, const struct ggml_tensor *, void *host, size_t offset, size_t size);
    void (*set_tensor_2d_async)(ggml_backend_t, struct ggml_tensor *, const void *host, size_t offset, size_t size,
                                size_t count, size_t tensor_stride, size_t host_stride);
    void (*get_tensor_2d_async)(ggml_backend_t, const struct ggml_tensor *, void *host, size_t offset, size_t size,
                                size_t count, size_t tensor_stride, size_t host_stride);
    bool (*cpy_tensor_async)(ggml_backend_t from, ggml_backend_t to, const struct ggml_tensor *src, struct ggml_tensor *dst);
    void (*synchronize)(ggml_backend_t);
    // Default, for these four: the backend has no plans.
    ggml_backend_graph_plan_t (*graph_plan_create)(ggml_backend_t, const struct ggml_cgraph *);
    void (*graph_plan_free)(ggml_backend_t, ggml_backend_graph_plan_t);
    void (*graph_plan_update)(ggml_backend_t, ggml_backend_graph_plan_t, const struct ggml_cgraph *);
    enum ggml_status (*graph_plan_compute)(ggml_backend_t, ggml_backend_graph_plan_t);
    enum ggml_status (*graph_compute)(ggml_backend_t, struct ggml_cgraph *);
    // Default, for these two: the backend has no events.
    void (*event_record)(ggml_backend_t, ggml_backend_event_t);
    void (*event_wait)(ggml_backend_t, ggml_backend_event_t);
    // Reorders the nodes before they are allocated. Default: they stay.
    void (*graph_optimize)(ggml_backend_t, struct ggml_cgraph *, struct ggml_backend_graph_optimize_params *);
};

struct ggml_backend {
    ggml_guid_t guid;
    struct ggml_backend_i iface;
    ggml_backend_dev_t device;
    void *context;
};

// ---- Buffer types

struct ggml_backend_buffer_type_i {
    const char *(*get_name)(ggml_backend_buffer_type_t);
    ggml_backend_buffer_t (*alloc_buffer)(ggml_backend_buffer_type_t, size_t size);
    // Makes a buffer and places these tensors in it. Default: one after another.
    ggml_backend_buffer_t (*alloc_buffer_n)(ggml_backend_buffer_type_t, struct ggml_tensor **tensors, int count);
    size_t (*get_alignment)(ggml_backend_buffer_type_t);
    // Default: no limit.
    size_t (*get_max_size)(ggml_backend_buffer_type_t);
    // Default: `ggml_nbytes`.
    size_t (*get_alloc_size)(ggml_backend_buffer_type_t, const struct ggml_tensor *);
    // Default: the sum of their aligned sizes.
    size_t (*get_alloc_size_n)(ggml_backend_buffer_type_t, struct ggml_tensor **tensors, int count);
    // Whether any code may read the tensors through their `data`. Default: no.
    bool (*is_host)(ggml_backend_buffer_type_t);
};

struct ggml_backend_buffer_type {
    struct ggml_backend_buffer_type_i iface;
    ggml_backend_dev_t device;
    void *context;
};

// Whether a buffer type may give the result of `op` more than `ggml_nbytes`.
GGML_API bool ggml_op_alloc_size_may_expand(enum ggml_op op);

// ---- Buffers

struct ggml_backend_buffer_i {
    // Releases the context, and not the buffer's struct. Default: nothing.
    void (*free_buffer)(ggml_backend_buffer_t);
    void *(*get_base)(ggml_backend_buffer_t);
    // Default: nothing.
    enum ggml_status (*init_tensor)(ggml_backend_buffer_t, struct ggml_tensor *);
    // Default: through `set_tensor`.
    void (*memset_tensor)(ggml_backend_buffer_t, struct ggml_tensor *, uint8_t value, size_t offset, size_t size);
    void (*set_tensor)(ggml_backend_buffer_t, struct ggml_tensor *, const void *host, size_t offset, size_t size);
    void (*get_tensor)(ggml_backend_buffer_t, const struct ggml_tensor *, void *host, size_t offset, size_t size);
    // Default, for these two: piece by piece.
    void (*set_tensor_2d)(ggml_backend_buffer_t, struct ggml_tensor *, const void *host, size_t offset, size_t size,
                          size_t count, size_t tensor_stride, size_t host_stride);
    void (*get_tensor_2d)(ggml_backend_buffer_t, const struct ggml_tensor *, void *host, size_t offset, size_t size,
                          size_t count, size_t tensor_stride, size_t host_stride);
    // Copies to `dst`, which is in this buffer, or declines. Default: it declines.
    bool (*cpy_tensor)(ggml_backend_buffer_t, const struct ggml_tensor *src, struct ggml_tensor *dst);
    void (*clear)(ggml_backend_buffer_t, uint8_t value);
    // Forgets what `init_tensor` set up. Default: nothing.
    void (*reset)(ggml_backend_buffer_t);
    // Default, for these three: tensor by tensor. The last makes all of the copies or none.
    void (*set_tensor_n)(ggml_backend_buffer_t, struct ggml_tensor *const *tensors, const void *const *hosts,
                         const size_t *offsets, const size_t *sizes, size_t count);
    void (*get_tensor_n)(ggml_backend_buffer_t, const struct ggml_tensor *const *tensors, void *const *hosts,
                         const size_t *offsets, const size_t *sizes, size_t count);
    bool (*cpy_tensor_n)(ggml_backend_buffer_t, const struct ggml_tensor *const *srcs, struct ggml_tensor *const *dsts,
                         size_t count);
};

struct ggml_backend_buffer {
    struct ggml_backend_buffer_i iface;
    ggml_backend_buffer_type_t buft;
    void *context;
    size_t size;
    enum ggml_backend_buffer_usage usage;
};

// A buffer with these functions and this context, which `ggml_backend_buffer_free` frees.
GGML_API ggml_backend_buffer_t ggml_backend_buffer_init(ggml_backend_buffer_type_t buft, struct ggml_backend_buffer_i iface,
                                                        void *context, size_t size);

// Asks the buffer of `dst` to copy `src` to it directly. Returns whether it did.
GGML_API bool ggml_backend_buffer_copy_tensor(const struct ggml_tensor *src, struct ggml_tensor *dst);

// A multi-buffer owns several buffers, frees them with itself, and passes its usage on to them.
GGML_API ggml_backend_buffer_t ggml_backend_multi_buffer_alloc_buffer(ggml_backend_buffer_t *buffers, size_t count);
GGML_API bool ggml_backend_buffer_is_multi_buffer(ggml_backend_buffer_t buffer);
GGML_API void ggml_backend_multi_buffer_set_usage(ggml_backend_buffer_t buffer, enum ggml_backend_buffer_usage usage);

// ---- Meta devices, which split tensors over several others

GGML_API bool ggml_backend_is_meta(ggml_backend_t backend);
GGML_API bool ggml_backend_buft_is_meta(ggml_backend_buffer_type_t buft);
GGML_API bool ggml_backend_buffer_is_meta(ggml_backend_buffer_t buffer);
GGML_API void ggml_backend_meta_buffer_set_usage(ggml_backend_buffer_t buffer, enum ggml_backend_buffer_usage usage);

// The backends that a meta backend drives and owns.
GGML_API size_t ggml_backend_meta_n_backends(ggml_backend_t backend);
GGML_API ggml_backend_t ggml_backend_meta_simple_backend(ggml_backend_t backend, size_t index);

#ifdef __cplusplus
}
#endif
